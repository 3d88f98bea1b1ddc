import subprocess
import sys

import pytest

import linucb_check as lc


def test_the_package_runs_as_a_module():
    done = subprocess.run([sys.executable, "-m", "linucb_check", "--version"], capture_output=True, text=True)
    assert (done.returncode, lc.__version__ in done.stdout) == (0, True)


def test_each_check_says_how_to_get_pytest(monkeypatch):
    monkeypatch.setitem(sys.modules, "pytest", None)
    with pytest.raises(lc.InputError, match="pip install pytest"):
        lc.testing.each_check()
