"""Audits of runs on real embeddings, beside the numpy learner that made each. One thread, CPU time.

    python benchmarks/embeddings.py FILE.npy ...

Each file has a row for each text. The rewards are linear in those rows, with noise.
"""

import sys
from dataclasses import replace

from hunt import Row, measure  # which also limits the threads

# isort: split
import numpy as np

import linucb_check as lc

RUNS = [
    {},
    {"dtype": "float32"},
    {"logged": ("scores", "theta"), "rounds": 3000},
    {"logged": ("scores", "theta"), "rounds": 3000, "dtype": "float32"},
    {"history": 100_000, "rounds": 3000},
    {"history": 100_000, "rounds": 3000, "dtype": "float32", "logged": ("scores",)},
    {"history": 80_000, "rounds": 3000, "disjoint": True, "arms": 8},
    {"kind": "window", "rounds": 3000},
]

if __name__ == "__main__":
    lc.audit(lc.simulate(dim=64, rounds=30))  # imports are not timed
    print("| rounds | run | status | learner, s | audit, s | times as fast | extra MB |\n|--:|---|---|--:|--:|--:|--:|")
    for file in sys.argv[1:]:
        plain = Row(0, file, np.load(file).shape[1], 20, 6000, "float64", False, 0, 1, "plain", (), False)
        for row in (replace(plain, **changes) for changes in RUNS):
            print(f"| {row.rounds:,} |{measure(row, 'python')[1].split('|', 2)[2]}", flush=True)
