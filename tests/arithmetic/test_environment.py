"""An audit refuses to run when the process has left IEEE 754's default modes."""

import ctypes
import ctypes.util
import platform
from contextlib import contextmanager

import pytest

import linucb_check as lc

pytestmark = pytest.mark.skipif(
    (platform.machine(), platform.libc_ver()[0]) != ("x86_64", "glibc"), reason="sets MXCSR through glibc's fenv_t"
)
MODES = {"flush to zero": 0x8000, "subnormals are zero": 0x40, "down": 0x2000, "up": 0x4000, "toward zero": 0x6000}


@contextmanager
def mxcsr(bits):
    libm, saved = ctypes.CDLL(ctypes.util.find_library("m")), (ctypes.c_uint32 * 8)()
    libm.fegetenv(saved)
    libm.fesetenv((ctypes.c_uint32 * 8)(*saved[:7], saved[7] | bits))
    try:
        yield
    finally:
        libm.fesetenv(saved)


@pytest.mark.parametrize("mode", MODES)
def test_a_changed_mode_is_refused(mode):
    trace = lc.Trace(actions=[[1.0], [0.0]], chosen=[0], reward=[0.5], lam=1, alpha=1)
    assert lc.audit(trace).status == "pass"
    with pytest.raises(lc.InputError, match="IEEE 754"), mxcsr(MODES[mode]):
        lc.audit(trace)
