"""Decisions joined with rewards, groups, files that are parts of one run, and nested names."""

import hashlib
import io
import json
import pickle
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import linucb_check as lc

BASE = {"lam": 1, "alpha": 1}
DISJOINT = BASE | {"model": "disjoint", "arms": 2}
JOIN = DISJOINT | {"id": "id", "time": "at", "missing_reward": "skip"}
DECISIONS = "id,at,x0,chosen\n1,10,1,0\n2,20,2,1\n3,20,3,0\n4,30,4,1\n5,40,5,0\n"
REWARDS = "id,at,reward\n4,30,0.25\n2,21,2\n1,30,1\n5,99,5\n"
# A reward at the time of a decision is not known to it.
JOINED = [(1, 1, 3), (2, 1, 1), (0, 0, 0), (0.25, 1, 0), (5, 1, 0)]
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def learned(rounds_of):
    return lambda trace: [(row["reward"], row.get("weight", 1), row.get("delay", 0)) for row in rounds_of(trace)]


def stored(text, name, clock=int):
    rows = [row | {"at": clock(row["at"])} if "at" in row else row for row in pl.read_csv(text.encode()).to_dicts()]
    if name.endswith(".jsonl"):
        Path(name).write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
    elif name.endswith(".csv"):
        pd.DataFrame(rows).to_csv(name, index=False)
    elif name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), name)
    else:
        return {"pandas": pd.DataFrame, "polars": pl.DataFrame}[name](rows)
    return name


CLOCKS = {
    "seconds": lambda at: at / 8,
    "nanoseconds": lambda at: 1_772_000_000 * 10**9 + at,
    "native": lambda at: NOON + timedelta(milliseconds=at),
    "no zone": lambda at: NOON.replace(tzinfo=None) + timedelta(seconds=at),
    "days": lambda at: NOON.date() + timedelta(days=at),
    "offsets": lambda at: (NOON + timedelta(seconds=at)).astimezone(timezone(timedelta(hours=at % 7))).isoformat(),
    "warehouse": lambda at: f"{NOON + timedelta(seconds=at):%Y-%m-%d %H:%M:%S} UTC",
    "spreadsheet": lambda at: f"2026-03-01 {8 + at // 15}:{at % 15:02}:00",
    "go": lambda at: f"{NOON + timedelta(microseconds=at):%Y-%m-%d %H:%M:%S.%f} +0000 UTC",
    "javascript": lambda at: f"Sun Mar 01 2026 {10 + at % 2}:{at // 2:02}:{at % 2}0 GMT+0{at % 2}00 (Somewhere)",
    "http": lambda at: f"{NOON + timedelta(hours=at):%a, %d %b %Y %H:%M:%S} GMT",
    "day first": lambda at: f"{NOON + timedelta(days=at):%d/%m/%Y %H:%M}",
    "month first": lambda at: f"{NOON + timedelta(days=at):%m/%d/%Y %I:%M %p}",
    "dotted": lambda at: f"{NOON + timedelta(hours=at):%d.%m.%Y %H:%M}",
}


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize(
    ("first", "second"),
    [("d.csv", "r.parquet"), ("d.parquet", "r.jsonl"), ("d.jsonl", "r.csv"), ("pandas", "polars"), ("polars", "r.csv")],
)
def test_rewards_are_joined_by_id_and_delayed_by_time(first, second, clock, learned):
    decisions, rewards = stored(DECISIONS, first, CLOCKS[clock]), stored(REWARDS, second, CLOCKS[clock])
    assert learned(pickle.loads(pickle.dumps(lc.read_trace(decisions, rewards=rewards, **JOIN)))) == JOINED


def test_the_rewards_may_have_names_and_a_style_of_their_own(saved, learned):
    rewards = saved("r.csv", "Clicks\nclick;request;seen\n0,25;4.0;30\n2; 2;20,5\n\n1;1;30\n5;5;99\n")
    options = JOIN | {"id": "id,request", "time": "at,seen", "reward": "click"}
    assert learned(lc.read_trace(saved("d.csv", DECISIONS), rewards=rewards, **options)) == JOINED


def test_without_times_or_without_any_reward(saved, learned):
    decisions = saved("d.csv", DECISIONS)
    trace = lc.read_trace(decisions, rewards=saved("r.csv", REWARDS), **JOIN | {"time": None, "delay": 1})
    assert learned(trace) == [(reward, weight, 1) for reward, weight, _ in JOINED]
    assert learned(lc.read_trace(decisions, rewards=saved("none.csv", "id,at,reward\n"), **JOIN)) == [(0, 0, 0)] * 5


@pytest.mark.parametrize(
    ("decisions", "rewards", "options", "message"),
    [
        (DECISIONS.replace("4,30", "2,30"), REWARDS, {}, "d.csv: line 5: id 2 is a duplicate of that in line 3"),
        (DECISIONS, REWARDS + "2,50,1\n", {}, "r.csv: line 6: id 2 is a duplicate of that in line 3"),
        (DECISIONS, REWARDS + "9,50,1\n", {}, "r.csv: line 6: there is no decision whose id is 9"),
        (DECISIONS, REWARDS + "3,19,1\n", {}, r"r.csv: line 6: .* id 3 is timed 19, before its decision \(20, line 4"),
        (DECISIONS, REWARDS.replace("21", "soon"), {}, "r.csv: line 3: column at: 'soon' is neither"),
        (DECISIONS.replace("3,20", "3,"), REWARDS, {}, "line 4: column at holds no time"),
        (DECISIONS.replace("3,20", ",20"), REWARDS, {}, "line 4: column id is empty"),
        (DECISIONS, REWARDS.replace("21", "1/2/2026"), {}, "r.csv: line 3: column at does not show whether the day"),
        (DECISIONS, "id,at,reward\n1,2026-03-01,1\n", {}, "both numbers and dates"),
        (DECISIONS, REWARDS.replace("0.25", "lots"), {}, "r.csv: line 2: column reward: 'lots'"),
        (DECISIONS, REWARDS.replace("0.25", "inf"), {}, "r.csv: line 2: column reward is infinite"),
        (DECISIONS, REWARDS.replace("reward", "click"), {}, "r.csv: there is no column reward"),
        (DECISIONS, REWARDS, {"missing_reward": None}, r"line 4 \(round 3\): reward is missing.*--missing-reward"),
        (DECISIONS, REWARDS, {"id": None}, "--rewards needs --id"),
        (DECISIONS, REWARDS, {"id": "a,b,c"}, "--id takes one column"),
        (DECISIONS, REWARDS, {"rewards": None}, "--id needs --rewards"),
        (DECISIONS, REWARDS, {"rewards": "gone.csv"}, "gone.csv: cannot be read"),
        (DECISIONS, REWARDS, {"delay_column": "x0"}, "both --time and --delay-column"),
        ("id,at,x0,chosen\n", REWARDS, {}, "no rounds"),
    ],
    ids=range(19),
)
def test_a_join_that_cannot_be_right_is_refused(decisions, rewards, options, message, saved):
    with pytest.raises(lc.InputError, match=message):
        lc.audit(saved("d.csv", decisions), **JOIN | {"rewards": saved("r.csv", rewards)} | options)


LONG = "request,item,at,x0,chosen\na,1,1,1,1\na,2,1,2,0\na,3,1,3,1\nb,4,2,4,0\nb,5,2,5,1\nc,6,3,6,1\nc,7,3,7,0\n"


def test_a_long_table_is_joined_by_its_round_or_by_its_row(saved, learned):
    options = BASE | {"round": "request", "time": "at", "missing_reward": "zero"}

    def joined(id, rewards):
        return learned(lc.read_trace(saved("d.csv", LONG), rewards=saved("r.csv", rewards), id=id, **options))

    expected = [([0, 7], 1, 1), (8, 1, 0), (0, 1, 0)]
    assert joined("request", "request,at,reward\na,2.5,[0 7]\nb,2.5,8\n") == expected
    assert joined("item", "item,at,reward\n3,2.5,7\n5,2.5,8\n") == expected
    with pytest.raises(lc.InputError, match=r"round 1\): reward and chosen differ in length"):
        joined("request", "request,at,reward\na,2.5,1\n")
    with pytest.raises(lc.InputError, match=r"round 1\): its chosen rows differ in delay"):
        joined("item", "item,at,reward\n1,1.5,1\n3,2.5,1\n")


SHOPS = "shop,id,at,x0,chosen\nn,1,1,1,0\ns,1,5,2,1\nn,2,2,3,1\ns,2,6,4,0\nn,3,7,5,0\n"


@pytest.mark.parametrize("name", ["d.csv", "d.parquet", "d.jsonl", "pandas", "polars"])
def test_a_group_has_its_own_ids_order_and_delays(name, learned):
    options = JOIN | {"group": "shop", "rewards": stored("shop,id,at,reward\nn,1,6,1\ns,1,9,2\n", "r.csv")}
    runs = [learned(lc.read_trace(stored(SHOPS, name), **options, group_value=shop)) for shop in "ns"]
    assert runs == [[(1, 1, 1), (0, 0, 0), (0, 0, 0)], [(2, 1, 1), (0, 0, 0)]]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("d.csv", {}, r"each value of shop is a run \(n, s\).*--group-value.*audit_many"),
        ("d.csv", {"group_value": "w"}, "never holds w. It has n, s"),
        ("d.csv", {"group": None, "group_value": "n"}, "--group-value needs --group"),
        ("d.csv", {"group_value": "s", "weight_column": "x0", "features": "id"}, "line 5: weight is -4"),
        ("d.parquet", {"group_value": "s", "weight_column": "x0", "features": "id"}, "row 4: weight is -4"),
        ("d.csv", {"group": "id"}, "limit of 2 groups"),
    ],
)
def test_groups_name_what_is_wrong(source, options, message, monkeypatch):
    monkeypatch.setattr("linucb_check.trace.limits.GROUPS", 2)
    with pytest.raises(lc.InputError, match=message):
        lc.audit(stored(SHOPS.replace(",4,", ",-4,"), source), **DISJOINT | {"group": "shop", "reward": "at"} | options)


def test_the_notes_name_a_group_that_differs_only_in_case(saved):
    path = saved("d.csv", SHOPS.replace("n,3", "N,3"))
    trace = lc.read_trace(path, **DISJOINT, group="shop", group_value="n", reward="at")
    assert "the rows whose shop is n (but not N)" in trace.notes[0]


RUN = {"actions": [[[t], [-t]] for t in range(1, 13)], "chosen": [0, 1] * 6, "reward": list(range(12))}


@pytest.mark.parametrize("suffixes", ["jsonl", "npz jsonl", "csv", "parquet"])
def test_traces_that_are_parts_of_one_run(suffixes, rounds_of):
    Path("days").mkdir()
    for day, suffix in zip(range(12), suffixes.split() * 12, strict=False):
        fields = {name: values[day : day + 1] for name, values in RUN.items()}
        lc.Trace(**fields, **BASE, delay=[day] if day else None).write(f"days/{day}.{suffix}")
    expected = rounds_of(lc.Trace(**RUN, **BASE, delay=list(range(12))))
    for source in ("days", sorted(Path("days").iterdir())):
        assert rounds_of(lc.read_trace(source, one_run=True)) == expected
        with pytest.raises(lc.InputError, match="--one-run"):
            lc.read_trace(source)


def test_tables_in_parts_share_their_arms_and_rounds(saved, rounds_of):
    saved("2.csv", "round,arm,x0,chosen,reward\n1,b,1,1,5\n1,a,2,0,\n2,a,3,0,\n")
    saved("3.csv", "round,arm,x0,chosen,reward\n")
    saved("10.csv", "reward;X0;chosen;arm;round\n0,5;4;1;b;2\n")
    assert rounds_of(lc.read_trace(".", one_run=True, **BASE, model="disjoint")) == [
        {"actions": [[2], [1]], "chosen": 1, "reward": 5},
        {"actions": [[3], [4]], "chosen": 1, "reward": 0.5},
    ]


def test_a_parquet_folder_is_one_run_and_its_digest_covers_every_file(learned):
    Path("d.parquet/_temporary").mkdir(parents=True)
    table = pl.read_csv(DECISIONS.encode())
    parts = {"part-2": table[:2], "part-9": table[:0], "part-10": table[2:], "_temporary/part-3": table}
    for name, part in parts.items():
        part.write_parquet(f"d.parquet/{name}.parquet")
    trace = lc.read_trace("d.parquet", rewards=stored(REWARDS, "r.csv"), **JOIN)
    assert learned(trace) == JOINED

    def digest(*parts):
        return hashlib.sha256(b"".join(part.encode() + b"\n" for part in parts)).hexdigest()

    *own, rewards = (hashlib.sha256(path.read_bytes()).hexdigest() for path in trace.paths)
    assert (len(own), trace.digest()) == (3, digest(digest(*own), rewards))
    Path("r.csv").write_text(REWARDS.replace("99", "98"))
    with pytest.raises(lc.InputError, match=r"r\.csv: the file has changed"):
        learned(trace)


WIDE = "x0,chosen,reward\n1,0,1\n2,1,0\n"
LINE = '{"context": [1], "chosen": 0, "reward": 1}\n'


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"1.csv": WIDE, "2.csv": WIDE.replace("2,", "x,")}, "2.csv: line 3: column x0"),
        ({"1.csv": WIDE, "2.csv": WIDE.replace("1,0\n", "1,inf\n")}, r"2.csv: line 3 \(round 4\): reward is infinite"),
        ({"1.jsonl": LINE, "2.jsonl": LINE.replace("0", "7")}, r"2.jsonl: line 1 \(round 2\): chosen is 7"),
        ({"1.csv": WIDE, "2.csv": "x0,chosen\n1,0\n"}, "2.csv lacks the column reward"),
        ({"1.csv": WIDE, "2.jsonl": LINE}, "1.csv is a table, but 2.jsonl is not"),
        ({"1.csv": WIDE, "2.csv": ""}, "2.csv: the file is empty"),
        (
            {f"{n}.jsonl": f'{{"settings": {{"sigma": {n}}}}}\n{LINE}' for n in (1, 2)},
            "1.jsonl and 2.jsonl differ in the setting sigma.*--sigma",
        ),
    ],
    ids=range(7),
)
def test_a_fault_in_a_part_names_that_file(files, message, saved):
    for name, text in files.items():
        saved(name, text)
    with pytest.raises(lc.InputError, match=message):
        lc.audit(list(files), one_run=True, **DISJOINT)


NESTED = [
    {"request": {"user": {"f": [1, 2]}, "age": 3}, "served": "red", "outcome": None, "debug": {"a": 1}},
    {"request": {"user": {"f": [4, 5]}, "age": 6}, "served": "blue", "outcome": {"value": 0.5}, "debug": {"a": 2}},
]
NAMES = DISJOINT | {"chosen": "served", "reward": "outcome.value", "missing_reward": "zero"}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("form", ["jsonl", "parquet", "pandas", "polars"])
def test_the_column_flags_name_nested_fields(form, saved, rounds_of):
    text = lines(NESTED)
    pq.write_table(pa.Table.from_pylist(NESTED), "log.parquet")
    source = {
        "jsonl": saved("log.jsonl", text),
        "parquet": "log.parquet",
        "pandas": pd.read_json(io.StringIO(text), lines=True),
        "polars": pl.DataFrame(NESTED),
    }[form]
    assert rounds_of(lc.read_trace(source, **NAMES, features="request.user.f", arm_labels=["red", "blue"])) == [
        {"actions": [[1, 2]] * 2, "chosen": 0, "reward": 0},
        {"actions": [[4, 5]] * 2, "chosen": 1, "reward": 0.5},
    ]
    assert rounds_of(lc.read_trace(source, **NAMES, features="request.a*"))[1]["actions"] == [[6]] * 2
    with pytest.raises(lc.InputError, match=r"no column request\.agee. The columns are .*request\.user"):
        lc.read_trace(source, **NAMES, features="request.agee")


def test_keys_that_first_occur_far_down_are_read(saved, rounds_of):
    path = saved("log.jsonl", lines([NESTED[0]] * 3000 + [NESTED[1] | {"delay": 2, "forced": True}]))
    last = rounds_of(lc.read_trace(path, **NAMES, features="request.age"))[-1]
    assert last == {"actions": [[6]] * 2, "chosen": 0, "reward": 0.5, "delay": 2, "forced": True}


def test_json_with_labels_and_with_each_candidate_under_its_own_key(saved, rounds_of):
    path = saved("a.jsonl", LINE.replace("0", '"red"'))
    assert rounds_of(lc.read_trace(path, **DISJOINT, arm_labels=["blue", "red"]))[0]["chosen"] == 1
    path = saved("b.jsonl", lines([{"items": [[1, 2], [3, 4]], "pick": "b", "reward": 1}]))
    assert rounds_of(lc.read_trace(path, **BASE, features="items", chosen="pick", arm_labels=["a", "b"])) == [
        {"actions": [[1, 2], [3, 4]], "chosen": 1, "reward": 1}
    ]


def test_json_with_its_own_names_says_what_it_needs(saved, monkeypatch):
    path = saved("log.jsonl", lines(NESTED))
    with pytest.raises(lc.InputError, match=r"line 1 is neither.*--features"):
        lc.read_trace(path, **DISJOINT)
    for limit, message in [(3, "3 different keys"), (4, "nested fields.*4 columns")]:
        monkeypatch.setattr("linucb_check.trace.limits.COLUMNS", limit)
        with pytest.raises(lc.InputError, match=message):
            lc.read_trace(path, **NAMES, features="request.age")
