"""Whatever the bytes, reading gives batches or an InputError. FUZZ_RUNS sets how many mutants each file gets."""

import gzip
import os
import random
import re

import numpy as np
import pytest

import linucb_check as lc

RUNS = int(os.environ.get("FUZZ_RUNS", "150"))
PIECES = (
    rb'" , ; : [ ] { } [] {} [[]] [1] [[1,2]] null true NaN -Infinity nan 1e999 -1 0 2 0.5 1/0 "1/3" "x" 1e-999 # '
    rb'99999999999999999999 "\ud800" {"ball":1} {"box":[]} round chosen reward context actions action_set x0 score '
    rb'"disjoint" "logged" theta V arm'
).split()
PIECES += [b"", b" ", b"\n", b"\r", b"\t", b"\0", b"\xff", b"\xff\xfe"]
R = np.random.default_rng(0).normal
TRACES = {
    "offers": {"actions": R(size=(3, 2, 2)).round(1), "chosen": [0, 1, 0], "scores": np.ones((3, 2)), "forced": True},
    "arms": {
        "context": [[1, 2], ["1/3", 4], [5, 6]],
        "chosen": [0, 1, 0],
        "model": "disjoint",
        "arm_labels": ["a", "b"],
    }
    | {"V": np.ones((3, 2, 2)), "theta_star": np.eye(2)},
    "sets": {"action": np.ones((3, 2)), "action_set": [{"ball": 1}, {"ellipsoid": np.eye(2)}, {"polytope": np.eye(2)}]},
}
PLAIN = {
    "wide.csv": (b"T\nx0;x1;chosen;reward;theta0;theta1\n1,5;2;a;0;1;2\n3;4;b;1;;\n", {"model": "disjoint"}),
    "long.csv": (b"round,arm,x0,chosen,reward\n1,a,2,1,0\n1,b,3,0,\n2,b,2,0,\n2,a,3,1,1\n", {"model": "disjoint"}),
    "bare.csv": (b"1,u,0,1\n3,v,1,0\n", {"features": "0", "one_hot": "1", "reward": "3"}),
    "lists.csv": (b'actions,chosen,reward,b\n"[[1,2],[3,4]]",0,1,[1. 2.]\n"[[1,2]]",0,1,\n', {}),
}


def mutant(data, rng, binary):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        tokens = [] if binary else list(re.finditer(rng.choice([rb'"?[\w./-]+"?', rb"\[[^\[\]]*\]", rb".*\n"]), data))
        if tokens and rng.random() < 0.7:
            token = rng.choice(tokens)
            data = data[: token.start()] + rng.choice([*PIECES, token[0] * 2]) + data[token.end() :]
        elif rng.random() < 0.1:
            data = data[:at]
        else:
            data = data[:at] + (rng.randbytes(1) if binary else rng.choice(PIECES)) + data[at + 1 :]
    return data


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", [*PLAIN, "wide.csv.gz", *(f"{k}.{s}" for k in TRACES for s in ("jsonl", "csv", "npz", "parquet"))]
)
def test_any_bytes_are_read_or_refused(name, tmp_path):
    path, rng = tmp_path / name, random.Random(name)
    if name.removesuffix(".gz") in PLAIN:
        data, options = PLAIN[name.removesuffix(".gz")]
        data, options = gzip.compress(data, mtime=0) if name.endswith(".gz") else data, options | {"lam": 1, "alpha": 1}
    else:
        lc.Trace(**TRACES[path.stem], reward=[1, 0, 0.5], lam=1, alpha=1).write(path)
        data, options = path.read_bytes(), {}
    outcomes = set()
    for run in range(RUNS):
        path.write_bytes(mutant(data, rng, path.suffix in (".gz", ".npz", ".parquet")) if run else data)
        try:
            batches = list(lc.read_trace(path, **options, whole_rounds=run % 3 == 1).batches())
        except lc.InputError as error:
            outcomes.add("refused" if str(error).startswith(str(path)) else str(error))
            continue
        outcomes.add("read")
        for batch in batches:
            assert ((batch.chosen >= 0) & (batch.chosen < batch.count)).all()
            assert all(abs(value) < np.inf for value in [*batch.actions.flat, *batch.reward])
    assert outcomes == {"read", "refused"}
