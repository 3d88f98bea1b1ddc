"""Wrote the files of format version 2. Run it with the source of release 0.2.0 (commit d6af062), never a later one."""

import json
import os
from pathlib import Path

import linucb_check as lc

os.chdir(Path(__file__).parent / "files")
SMALL = {"dim": 2, "arms": 3, "rounds": 6, "log": "scores,theta,b,V"}
RUNS = {
    "trained": lc.simulate(**SMALL, seed=1, pretrain=9, window=3, weight=0.5, delay=1),
    "slates": lc.simulate(**SMALL, seed=2, model="disjoint", discount=0.9, slate=2),
}
for name, trace in RUNS.items():
    for suffix in ("jsonl", "npz", "parquet"):
        trace.write(f"{name}.{suffix}", overwrite=True)
    report = lc.audit(f"{name}.jsonl")
    Path(f"{name}.report.json").write_text(json.dumps(report.to_dict()) + "\n")
    report.to_bundle(bundle := Path(f"{name}_bundle"))
    for own in ("verify.py", "README.md"):  # the test brings today's verifier
        (bundle / own).unlink()
