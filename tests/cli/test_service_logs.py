import json
import os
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


def test_a_repeated_flag_adds_to_the_first_or_is_refused(log, run):
    for half in (0, 1):
        log[half::2].to_csv(f"{half}.csv", index=False)
    joined = f"audit run.parquet --rewards 0.csv --rewards 1.csv --id id {FLAGS} --json"
    report = json.loads(run(joined).stdout)
    assert (report["status"], json.loads(run(f"{report['command']} --json").stdout)) == ("pass", report)
    assert json.loads(run(f"{joined} --features x0 --features at").stdout)["dimension"] == 6
    result = run(f"audit shops.csv --group shop --group id {FLAGS}")
    assert (result.exit_code, "takes one column" in result.stderr) == (2, True)


@pytest.mark.usefixtures("log")
def test_a_bundle_names_no_folder_of_its_author(run, tmp_path):
    words = (
        f"'{tmp_path}/days' --one-run --rewards '{tmp_path}/my rewards.csv' --id id --initial '{tmp_path}/start.npz'"
    )
    assert run(f"audit {words} {FLAGS} --alpha 3 --bundle out").exit_code == 1
    assert "in my rewards.csv" in Path("out/report.json").read_text()
    assert not [file for file in Path("out").iterdir() if tmp_path.name in file.read_text("utf-8")]


@pytest.mark.skipif(os.name != "posix", reason="needs any character in a file's name")
@pytest.mark.parametrize(
    "words",
    ["audit {}.csv --group shop", "audit {}.csv {}.npz", "audit {}.npz", "audit --{}", "convert {}.csv {}.jsonl"],
)
def test_escape_codes_in_names_stay_text(words, log, run):
    name = "a\x1b]0;title\x07\x9b2J\u202e"
    log.assign(shop=f"{name}\npass").to_csv(f"{name}.csv", index=False)
    output = run(f"{words.replace('{}', name)} {FLAGS}", color=True).output
    assert r"a\x1b]0;title\x07\x9b2J\u202e" in output
    assert all(line.isprintable() and not line.startswith("pass]") for line in output.split("\n"))
