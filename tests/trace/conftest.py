from fractions import Fraction

import numpy as np
import pytest


def _plain(value):
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return Fraction(value) if abs(value) < float("inf") else str(value)


def _learned(batch, t):
    """A slate has lists. What is as in the textbook is left out."""
    size = 1 if batch.slate is None else int((batch.slate[t] >= 0).sum())
    row = {}
    for name, values, usual in [
        ("chosen", batch.chosen if batch.slate is None else batch.slate, None),
        ("reward", batch.reward, None),
        ("weight", batch.weight, 1),
        ("delay", batch.delay, 0),
        ("discount", batch.discount, 1),
    ]:
        items = [usual] if values is None else values[t : t + 1].ravel()[:size].tolist()
        if any(item != usual for item in items):
            row[name] = _plain(items if len(items) > 1 else items[0])
    return row


@pytest.fixture
def rounds_of():
    """What the engine sees of a trace, as a dictionary of exact values for each round."""

    def rounds_of(trace):
        rounds = []
        for batch in trace.batches():
            assert batch.start == len(rounds)
            for t, count in enumerate(batch.count):
                assert (batch.actions[t, count:] == batch.actions[t, 0]).all()
                row = {"actions": _plain(batch.actions[t, :count].tolist())}
                row |= _learned(batch, t)
                if batch.available is not None and not batch.available[t].all():
                    row["available"] = batch.available[t, :count].tolist()
                flags = {"offered": True, "forced": False, "update": True}
                row |= {name: not usual for name, usual in flags.items() if getattr(batch, name)[t] != usual}
                if batch.sets and batch.sets[t]:
                    row["action_set"] = {batch.sets[t].kind: _plain(batch.sets[t].data.tolist())}
                for name, logged in batch.logged.items():
                    if logged.present[t]:
                        [value] = logged.at(np.array([t])).tolist()
                        row[name] = _plain(value[:count] if name == "scores" else value)
                rounds.append(row)
        return rounds

    return rounds_of


@pytest.fixture
def saved(tmp_path):
    """Write text or bytes to a file of this name."""

    def saved(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return saved
