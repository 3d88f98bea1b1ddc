"""A first pass over a trace, for the formats that must declare their columns before their rows."""

from dataclasses import dataclass, field

from linucb_check.trace.action_sets import action_set_to_text
from linucb_check.trace.chunk import FLAG_FIELDS, ROUND_FIELDS, Column
from linucb_check.trace.numbers import as_text, narrowed
from linucb_check.trace.run import Run


@dataclass
class FieldUse:
    rounds: int = 0  # that have the field
    lengths: set[int] = field(default_factory=set)  # items in those rounds
    textual: bool = False  # float64 cannot hold it


def survey(trace: Run) -> tuple[int, dict[str, FieldUse]]:
    """The number of rounds, and how each field is used."""
    rounds, uses = 0, {"reward": FieldUse()}  # a table needs it, even if it is empty
    for chunk in trace.chunks():
        rounds += chunk.size
        for name, column in chunk.columns.items():
            use = uses.setdefault(name, FieldUse())
            use.rounds += int(column.present.sum())
            use.lengths |= set(column.lengths.tolist()) - {0}
            use.textual |= name == "action_set" or narrowed(column.values).dtype == object
    return rounds, {name: uses[name] for name in ROUND_FIELDS if name in uses}


def has_slates(uses: dict[str, FieldUse]) -> bool:
    return "chosen" in uses and max(uses["chosen"].lengths) > 1


def stored_type(name: str) -> str:
    """The numpy type of a field that is not textual."""
    return "<i8" if name in ("chosen", "delay") else "bool" if name in FLAG_FIELDS else "<f8"


def exact_texts(name: str, column: Column) -> list[str]:
    """The entries of a textual field, flat."""
    return list(map(action_set_to_text if name == "action_set" else as_text, column.values.ravel().tolist()))
