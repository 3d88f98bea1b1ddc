import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import linucb_check as lc

FLAGS = "--lam 1 --alpha 1 --model disjoint --arms 3"
SETTINGS = {"lam": 1, "alpha": 1, "model": "disjoint", "arms": 3}


@pytest.fixture
def log(run):
    """A sound run, also as three days' files; and as decisions and rewards."""
    rng, V, b, rows = np.random.default_rng(0), np.ones(3), np.zeros(3), []
    for t in range(90):
        x = rng.normal()
        arm = np.argmax(x * b / V + abs(x) / np.sqrt(V))
        reward = x * (arm - 1) + rng.normal()
        V[arm], b[arm] = V[arm] + x * x, b[arm] + reward * x
        rows.append({"id": t, "at": t, "x0": x, "chosen": arm, "reward": reward})
    log = pd.DataFrame(rows)
    Path("days").mkdir()
    Path("run.parquet").mkdir()
    for day, low in [(2, 0), (9, 30), (10, 60)]:
        log[low : low + 30].to_csv(f"days/{day}.csv", index=False)
        log[low : low + 30].to_parquet(f"run.parquet/{day}.parquet")
    log[["id", "at", "reward"]].to_csv("my rewards.csv", index=False)
    shops = [log.assign(shop="north"), log.assign(shop="-s w", chosen=2 - log.chosen.clip(1))]
    pd.concat(shops).sort_values("at").to_csv("shops.csv", index=False)
    np.savez("start.npz", V=np.eye(1, dtype=np.float32), b=np.zeros(1))
    return log


@pytest.mark.usefixtures("log")
@pytest.mark.parametrize(
    "words",
    [
        "days --one-run",
        "days/10.csv days/2.csv days/9.csv --one-run",
        "run.parquet --initial start.npz",
        "days --one-run --rewards 'my rewards.csv' --id id --time at",
        "shops.csv --group shop --group-value north",
    ],
)
def test_the_printed_commands_work_as_printed(words, run):
    assert run(f"audit {words} {FLAGS}").exit_code == 0
    report = json.loads(run(f"audit {words} {FLAGS} --alpha 3 --json").stdout)
    assert (report["status"], report["rounds"]) == ("fail", 90)
    assert json.loads(run(f"{report['command']} --json").stdout) == report
    assert "VIOLATED" in run(report["checks"]["choice"]["explain"]).stdout.upper()
    assert run(f"convert {words} whole.npz {FLAGS}").stdout == "Wrote 90 rounds to whole.npz.\n"
    assert run("audit whole.npz").exit_code == 0


@pytest.mark.usefixtures("log")
def test_the_command_keeps_the_dtype_of_an_array(run):
    report = lc.audit("run.parquet", **SETTINGS, initial_V=np.eye(1, dtype=np.float32))
    assert json.loads(run(f"{report.audit_command} --json").stdout)["settings"]["dtype"] == "float32"


@pytest.mark.usefixtures("log")
def test_a_sweep_over_the_parts_of_one_run_says_so(run):
    result = run(f"audit days {FLAGS} --jobs 1")
    hint, _, command = result.stdout.splitlines()[-1].partition(": ")
    assert (result.exit_code, "look like parts of one run" in hint) == (1, True)
    assert run(command).exit_code == 0
    assert not lc.audit_many(["days/9.csv", "days/10.csv"], jobs=1, **SETTINGS).notes
    for paths, one_run in [("days", True), (list(Path("days").iterdir()), True), ("run.parquet", False)]:
        assert [file.rounds for file in lc.audit_many(paths, one_run=one_run, **SETTINGS).files] == [90]


@pytest.mark.usefixtures("log")
def test_each_group_is_a_run(run):
    result = run(f"audit shops.csv --group shop {FLAGS} --jobs 2 --json")
    files = {file["name"]: file for file in json.loads(result.stdout)["files"]}
    assert (result.exit_code, files["shops.csv [shop=north]"]["status"]) == (1, "pass")
    assert "VIOLATED" in run(files["shops.csv [shop=-s w]"]["explain"]).stdout.upper()
    assert "2 runs: 1 pass, 1 fail" in run(f"audit shops.csv --group shop {FLAGS} --jobs 1").stdout


def test_a_group_that_cannot_be_read_does_not_stop_the_rest(log):
    frame = pd.concat([log.assign(shop=1), log.assign(shop=2, x0=np.inf)])
    good, bad = lc.audit_many(frame, group="shop", jobs=1, **SETTINGS).files
    assert (good.status, bad.status, bad.message[:25]) == ("pass", "error", "row 91: column x0 is inf,")
    [missing] = lc.audit_many("shops.csv", group="tenant", **SETTINGS).files
    assert missing.message.startswith("--group: there is no column tenant")
    with pytest.raises(lc.InputError, match="one run already"):
        lc.audit_many(lc.simulate(rounds=5), group="shop")


@pytest.mark.usefixtures("log")
@pytest.mark.parametrize("target", ["days/9.csv", "'my rewards.csv'"])
def test_no_input_is_overwritten(target, run):
    result = run(f"audit days --one-run --rewards 'my rewards.csv' --id id {FLAGS} --rounds-out {target} --force")
    assert (result.exit_code, "or part of it" in result.stderr) == (2, True)
