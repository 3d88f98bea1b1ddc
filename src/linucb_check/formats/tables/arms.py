"""From the labels in a table to the arms' indices."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from linucb_check.errors import InputError
from linucb_check.formats.tables.cells import GAPS, Label, read_label
from linucb_check.formats.tables.roles import listed

_NO_LABEL = (*GAPS, "nan", "NaN")


def in_order(labels: Iterable[Label]) -> list[Label]:
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def loosely(label: Label) -> Label:
    """It is the same for labels that differ only as typing makes them: in letter case, width or a final stop."""
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".\0") if isinstance(label, str) else label


def as_spreadsheet_text(label: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the label as a formula."""
    is_risky = label.lstrip().startswith(("=", "+", "-", "@", "'")) and isinstance(read_label(label), str)
    return f"'{label}" if is_risky else label


@dataclass(frozen=True)
class Arms:
    labels: Sequence[Label]
    reading: str  # for the notes
    certain: bool = True  # that this is the order which the audited code has

    @property
    def are_indices(self) -> bool:
        return list(self.labels) == list(range(len(self.labels)))

    def lookup(self) -> dict[Label, int]:
        """Each label's index; also by its loose spelling, where that is still one arm's."""
        counts = Counter(map(loosely, self.labels))
        folded = {loosely(label): index for index, label in enumerate(self.labels) if counts[loosely(label)] == 1}
        return folded | {label: index for index, label in enumerate(self.labels)}


def declared_arms(names: Sequence[str], escaped: bool) -> Arms:
    labels = [read_label(as_spreadsheet_text(name) if escaped else name) for name in names]
    if None in labels or len(set(labels)) < len(labels):
        raise InputError("setting arm_labels: each arm needs a label of its own, not an empty or a repeated one.")
    return Arms([label for label in labels if label is not None], f"The arms are, in order, {listed(names)}.")


def counted_arms(count: int, first: int = 0, certain: bool = True) -> Arms:
    return Arms(range(first, count + first), f"The {count} arms count from {first}.", certain)


def refuse_unknown_count(seen: Collection[Label], column: str) -> None:
    """A choice is judged against the other arms, so an arm that was never played must not go unnoticed."""
    numbers = [label for label in seen if isinstance(label, int)]
    if len(seen) == 1:
        problem = f"names only the arm {listed(list(seen))}, so no choice would have a rival. Give"
    elif len(numbers) == len(seen) and min(numbers) == 0 and len(seen) <= max(numbers) < 2 * len(seen):
        missing = sorted(set(range(max(numbers))) - set(numbers))
        problem = f"goes up to {max(numbers)} but never names {listed(missing)}. Remove any row of column sums, or give"
    else:
        return
    raise InputError(f"column {column} {problem} the number of arms with --arms, or list them with --arm-labels.")


def refuse_arms_of_others(seen: Collection[Label], groups_playing: Mapping[Label, int], column: str) -> None:
    """A group that shares some arm with another may also have had the other's remaining arms on offer."""
    own = set(map(loosely, seen))
    missing = in_order(label for label in groups_playing if loosely(label) not in own and label not in _NO_LABEL)
    if missing and any(groups_playing.get(label, 0) > 1 for label in seen):
        raise InputError(
            f"column {column} never names {listed(missing)} in this group, though it does in others. If all groups "
            f"have the same arms, pass --arms {len(own) + len(missing)}. If not, audit this one with --group-value "
            f"and --arms {len(own)}."
        )


def found_arms(seen: Collection[Label], count: int | None, column: str) -> Arms:
    """The arms that these labels stand for. Without `count`, there are as many as occur."""
    labels = in_order(seen)
    if gaps := [label for label in labels if label in _NO_LABEL]:
        raise InputError(
            f"column {column} holds {listed(gaps)}, which marks a missing value. Fill it in or remove the round. If it "
            "names an arm, list the arms with --arm-labels."
        )
    by_key = {loosely(label): label for label in labels}
    merged = [by_key[key] for key in in_order(by_key)]
    if len(merged) < len(labels):
        if count is None or len(labels) <= count:
            [(twin, _)] = Counter(map(loosely, labels)).most_common(1)
            twins = [label for label in labels if loosely(label) == twin]
            raise InputError(
                f"column {column}: {listed(twins)} differ only in letter case or the like. List the arms with "
                "--arm-labels."
            )
        labels = merged
    texts = [label for label in labels if isinstance(label, str)]
    if len(texts) == 1 and len(labels) > max(2, count or 0):
        raise InputError(
            f"column {column} holds {listed(texts)} among numbers. Remove that row or, if it names an arm, list the "
            "arms with --arm-labels."
        )
    size = count or len(labels)
    if size in labels and all(isinstance(label, int) and 1 <= label <= size for label in labels):
        return counted_arms(size, first=1)
    if all(isinstance(label, int) and 0 <= label < size for label in labels):
        return counted_arms(size, certain=0 in labels)
    if len(labels) > size:
        raise InputError(
            f"column {column} has at least {len(labels)} different arms ({listed(labels)}), but there are {size}. "
            "Correct --arms, or remove any row of column sums."
        )
    unplayed = [f"(unplayed {number})" for number in range(1, size - len(labels) + 1)]
    rest = f", and {len(unplayed)} never played" if unplayed else ""
    return Arms([*labels, *unplayed], f"The arms are the sorted labels: {listed(labels)}{rest}.", certain=size == 1)
