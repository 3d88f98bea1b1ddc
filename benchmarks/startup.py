"""What a small job waits for: whole commands in a new process, and small audits in a warm one."""

import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import linucb_check as lc

FIRST_CALL = """
import time, numpy as np
A = np.random.default_rng(0).random((100, 5, 3))
start = time.perf_counter()
import linucb_check as lc
lc.audit(lc.Trace(actions=A, chosen=[0] * 100, reward=A[:, 0, 0], lam=1, alpha=1, policy="any"), {!r})
print(time.perf_counter() - start)
"""
TEST = """
import linucb_check as lc
def test_run():
    lc.testing.assert_trace("run.jsonl")
"""


def milliseconds(work, repeat=5):
    return 1e3 * min(timeit.repeat(work, number=1, repeat=repeat))


def main():
    trace = lc.simulate(dim=3, arms=5, rounds=100, seed=0)
    print("| 100 rounds at d = 3 | warm, ms | first call with imports, ms |\n|---|--:|--:|")
    for arithmetic in ("auto", "float", "precise", "exact", "all"):
        command = [sys.executable, "-c", FIRST_CALL.format(arithmetic)]
        first = min(float(subprocess.check_output(command)) for _ in range(5))
        print(f"| `{arithmetic}` | {milliseconds(partial(lc.audit, trace, arithmetic), 20):.1f} | {1e3 * first:.0f} |")
    print("\n| command | ms |\n|---|--:|")
    with tempfile.TemporaryDirectory() as folder:
        trace.write(Path(folder, "run.jsonl"))
        Path(folder, "test_run.py").write_text(TEST)
        audit = "linucb-check audit run.jsonl"
        for line in (
            "linucb-check --help",
            audit,
            f"{audit} --html run.html",
            "linucb-check demo",
            "pytest test_run.py",
        ):
            program, *arguments = line.split()
            command = [sys.executable, "-m", program.replace("-", "_"), *arguments]
            run = partial(subprocess.run, command, cwd=folder, capture_output=True, check=True)
            print(f"| `{line}` | {milliseconds(run):.0f} |", flush=True)


if __name__ == "__main__":
    main()
