"""Tables that would give a verdict on other rounds than those that were played."""

import numpy as np
import pandas as pd
import pytest

import linucb_check as lc

ANY = {"lam": 1, "policy": "any"}
ROWS = np.random.default_rng(0).normal(size=(9, 3))


def rewards(path, **options):
    return np.concatenate([batch.reward for batch in lc.read_trace(path, **ANY, **options).batches()]).tolist()


def table(rows, form="%.17g"):
    return "x0,x1,reward\n" + "".join(",".join(form % cell for cell in row) + "\n" for row in rows)


@pytest.mark.parametrize("below", ["1,0,ok\n" * 3, '1,0,ok\n1,0,5"\n1,0,ok\n', "1,0,ok\n" * 30_000, ""])
def test_a_quote_that_is_not_closed(below, saved):
    with pytest.raises(lc.InputError, match="line 3 opens a quote"):
        rewards(saved("run.csv", 'x0,reward,note\n1,0,ok\n1,1,"big\n' + below))


def test_a_cell_of_several_lines_is_no_stray_quote(saved):
    assert rewards(saved("run.csv", 'x0,reward,note\n1,0,"one, two\nthree, four, five"\n1,1,"a\n"\n')) == [0, 1]


@pytest.mark.parametrize("form", ["%.17g", "%.6f"])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.vstack([ROWS, ROWS.sum(axis=0)]), "line 11 holds the sum"),
        (np.vstack([ROWS.sum(axis=0), ROWS]), "line 2 holds the sum"),
        (np.vstack([ROWS + 3, (ROWS + 3).mean(axis=0)]), "line 11 holds the mean"),
        (np.vstack([ROWS > 0, (ROWS > 0).sum(axis=0)]), "line 11 holds the sum"),
    ],
)
def test_a_row_of_totals_with_no_label(rows, message, form, saved):
    with pytest.raises(lc.InputError, match=message):
        rewards(saved("run.csv", table(rows, form)))


@pytest.mark.parametrize("rows", [[[1, 0, 0], [-1, 0, 0], [1, 1, 0], [0, 0, 1], [1, 1, 1]], [[0.3, 0.7, 0.1]] * 6])
def test_a_round_that_adds_up_by_chance_is_a_round(rows, saved):
    assert len(rewards(saved("run.csv", table(rows)))) == len(rows)


@pytest.mark.parametrize("name", ["round", "date"])
@pytest.mark.parametrize(
    "dates",
    [
        "2024-01-07 2024-01-08 2024-02-01",
        "7/1/2024 28/1/2024 1/2/2024",
        "1/7/2024 1/28/2024 2/1/2024",
        "2024-01-07T23:00+02:00 2024-01-07T22:00Z 2024-01-08",
    ],
)
def test_dates_must_not_fall(name, dates, saved):
    lines = [f"{date},1,{reward}\n" for reward, date in enumerate(dates.split())]
    assert rewards(saved("up.csv", f"{name},x0,reward\n" + "".join(lines))) == [0, 1, 2]
    with pytest.raises(lc.InputError, match=r"fall.*Sort the rows"):
        rewards(saved("down.csv", f"{name},x0,reward\n" + "".join(reversed(lines))))


def test_timestamps_in_a_frame_must_not_fall():
    frame = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=3)[::-1], "x0": 1.0, "reward": [0, 1, 2]})
    with pytest.raises(lc.InputError, match="fall"):
        rewards(frame)
    assert rewards(frame, ignore="date") == [0, 1, 2]


def test_comments_among_the_rows(saved):
    path = saved("a.csv", "id,x0,reward\na,1,0\n# b,9,9\n#N/A,1,1\n")
    assert rewards(path) == [0, 1]
    assert any("comments: 3" in note for note in lc.audit(path, **ANY).notes)
    assert rewards(saved("b.csv", "id,x0,reward\n#1,1,0\n# 2,9,9\n#3,1,1\n")) == [0, 1]
    with pytest.raises(lc.InputError, match="line 3 starts with #"):
        rewards(saved("c.csv", "id,x0,reward\na,1,0\n#b,9,9\nc,1,1\n"))


@pytest.mark.parametrize("index", [False, True])
def test_the_header_that_pandas_makes_up(index, saved):
    columns = {"features": "0,1", "reward": "2"}
    assert rewards(saved("a.csv", pd.DataFrame(ROWS).to_csv(index=index)), **columns) == ROWS[:, 2].tolist()
    with pytest.raises(lc.InputError, match="pandas' header or a round"):
        rewards(saved("b.csv", pd.DataFrame(ROWS.astype(int)).to_csv(index=False)), **columns)
