"""A table's cells as numbers, vectors or labels. A `RoundError` from here counts rows."""

import csv
import re
import unicodedata
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from types import NoneType
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from linucb_check.errors import InputError
from linucb_check.formats.tables.extensions import plain_cells
from linucb_check.formats.tables.printed import PRINTED_LIST, WRAPPED, read_printed
from linucb_check.formats.tables.table import Cells, DecimalMark, is_list, is_text
from linucb_check.trace import limits
from linucb_check.trace.batch import Flags, Indices, Numbers
from linucb_check.trace.chunk import PER_ACTION_FIELDS, Column, RoundError
from linucb_check.trace.columns import TRUTH, checked_column, make_column
from linucb_check.trace.layout import Layout
from linucb_check.trace.numbers import (
    DECIMAL,
    EXACT_INTEGERS,
    Scalar,
    as_written,
    flat_numbers,
    parse_json,
    scalar,
    shown,
)

Label = int | float | str

GAPS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "\\N", "missing")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?")
_PYTHON_WORDS = {"nan": "NaN", "inf": "Infinity", "True": "true", "False": "false", "None": "null", "missing": "null"}
_PYTHON_WORDS |= {"NULL": "null", "t": "true", "f": "false"}  # and Postgres's
_PYTHON_WORD = re.compile(rf"\b({'|'.join(_PYTHON_WORDS)})\b")
_NOT_ENCODED = (pa.types.is_nested, pa.types.is_null, pa.types.is_decimal)  # Arrow has no dictionary for some of these
_SHORT_LIST = 500  # characters: within every limit
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_BRACED = re.compile(r'\{(?:[^":]++|"(?:[^"\\]|\\.)*+")*+(?<=\})$')  # an array of Postgres; a JSON object has a colon
_BRACKETS = str.maketrans("{}", "[]")


def is_plain(text: str) -> bool:
    """Whether it is a decimal, with a point or a comma."""
    return DECIMAL.fullmatch(text.replace(",", ".")) is not None


def decimal_sign(text: str) -> str | None:
    """The decimal mark that this cell proves, if any."""
    if is_plain(text := text.strip()):
        return None if _EITHER_WAY.fullmatch(text) else next((sign for sign in ".," if sign in text), None)
    grouped = _GROUPED.fullmatch(text)
    return grouped[2] if grouped else None


def read_number(cell: Any, mark: DecimalMark) -> Scalar | None:
    """A decimal is the nearest float64. Integers and ratios are exact."""
    if not isinstance(cell, str):
        return None if cell is None else scalar(cell)
    text = cell.strip().replace("−", "-").replace("\u00a0", " ").replace("\u202f", " ")
    if text in GAPS:
        return None
    if WRAPPED.match(text):
        return scalar(read_printed(text))
    if (either := _EITHER_WAY.fullmatch(text)) and either[1] != mark.sign:
        if not mark.sure:
            raise InputError(f"{shown(text)} may be a decimal or thousands; say which with --decimal point or comma")
        text = text.replace(either[1], "")
    elif not is_plain(text) and (grouped := _GROUPED.fullmatch(text)):
        text = text.replace(grouped[1], "")
    return (
        TRUTH[text.lower()] if text.lower() in TRUTH else as_written(text.replace(",", ".") if is_plain(text) else text)
    )


def read_label(cell: Any) -> Label | None:
    """1, "1" and "1.0" are one label, and so are texts that differ only in spacing or in how accents are stored."""
    if cell is None or cell != cell:
        return None
    text = " ".join(unicodedata.normalize("NFC", _as_text(cell)).split())
    if len(text) >= 100 or not is_plain(text):
        return text or None
    number = as_written(text.replace(",", "."))
    if isinstance(number, int) or (-EXACT_INTEGERS < number < EXACT_INTEGERS and number == int(number)):
        return int(number)
    return cell if isinstance(cell, float) else text


def distinct(cells: Cells, name: str, read: Callable[[Any], Any]) -> tuple[list[Any], Indices]:
    """`read` of each distinct cell, and which of them each row has."""
    if isinstance(cells, list) and set(map(type, cells)) <= {str, int, NoneType}:
        code_of = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
        values, codes = list(code_of), np.fromiter(map(code_of.__getitem__, cells), np.intp, len(cells))
    elif isinstance(cells, list) or any(test(cells.type) for test in _NOT_ENCODED):
        values, codes = as_list(cells), np.arange(len(cells))
    else:
        if pa.types.is_dictionary(cells.type):
            cells = decoded(cells)
        encoded = cells.dictionary_encode(null_encoding="encode")
        values, codes = as_list(encoded.dictionary), as_numpy(encoded.indices).astype(np.intp)
    results = []
    for code, value in enumerate(values):
        try:
            results.append(read(value))
        except InputError as error:
            raise RoundError(int(np.argmax(codes == code)), f"column {name}: {error}. Correct the cell.") from None
    return results, codes


def matching_words(cells: Cells, pattern: str) -> list[tuple[int, str]]:
    """The row and the text of each cell that matches. Numbers and hexadecimal ids are not words."""
    if isinstance(cells, list):
        matches = re.compile(pattern).match
        return [(row, cell) for row, cell in enumerate(cells) if isinstance(cell, str) and matches(cell)]
    if not is_text(cells.type):
        return []
    if cells.type == pa.string() and not (np.frombuffer(cells.buffers()[2] or b"", np.uint8) | 32 > ord("f")).any():
        return []
    import pyarrow.compute as pc

    texts = decoded(cells)
    rows = pc.indices_nonzero(pc.match_substring_regex(texts, pattern))
    return list(zip(rows.to_pylist(), texts.take(rows).to_pylist(), strict=True))


def decoded(cells: Cells) -> Cells:
    """Without dictionaries and views, for which Arrow has few functions. It cannot cast both away in one step."""
    return cells.cast(_plain(cells.type, keeps_dictionaries=True)).cast(_plain(cells.type, keeps_dictionaries=False))


def _plain(kind: Any, keeps_dictionaries: bool) -> Any:
    if pa.types.is_dictionary(kind):
        values = _plain(kind.value_type, keeps_dictionaries)
        return pa.dictionary(kind.index_type, values) if keeps_dictionaries else values
    if is_list(kind):
        return pa.large_list(_plain(kind.value_type, keeps_dictionaries))
    return pa.large_string() if is_text(kind) else pa.large_binary() if pa.types.is_binary_view(kind) else kind


def as_texts(cells: Cells) -> Cells:
    """An Arrow array of strings, without the spaces around them."""
    import pyarrow.compute as pc

    if isinstance(cells, list) or not (is_text(cells.type) or pa.types.is_integer(cells.type)):
        texts = [None if cell is None or cell != cell else _as_text(cell) for cell in as_list(cells)]
        cells = pa.array(texts, pa.large_string())
    return pc.utf8_trim_whitespace(cells.cast(pa.large_string()))


def _as_text(cell: Any) -> str:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def as_list(cells: Cells) -> list[Any]:
    if isinstance(cells, list):
        return cells
    if pa.types.is_timestamp(cells.type) and cells.type.tz:  # in UTC, which needs no database of zones
        return [time and f"{time}Z" for time in as_list(cells.cast(pa.timestamp(cells.type.unit)))]
    is_time = pa.types.is_temporal(cells.type) and not pa.types.is_interval(cells.type)
    return (cells.cast(pa.string()) if is_time else cells).to_pylist()


def as_numpy(cells: Cells) -> Numbers:
    """A view of a numeric array, with anything in its gaps. `to_numpy` would import pandas, if it is installed."""
    kind = "f" if pa.types.is_floating(cells.type) else "i" if pa.types.is_signed_integer(cells.type) else "u"
    size = cells.type.byte_width
    return np.frombuffer(cells.buffers()[1] or b"", f"{kind}{size}", len(cells), cells.offset * size)


def _present(cells: Cells) -> Flags:
    if not cells.null_count:
        return np.ones(len(cells), bool)
    bits = np.unpackbits(np.frombuffer(cells.buffers()[0], np.uint8), bitorder="little")
    return bits[cells.offset : cells.offset + len(cells)].view(bool)


def _as_floats(cells: Cells) -> Numbers | None:
    """A numeric array in float64, or None if that is not known to be exact."""
    if not isinstance(cells, list) and pa.types.is_boolean(cells.type):
        cells = cells.cast(pa.uint8())
    if isinstance(cells, list) or not (pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)):
        return None
    with np.errstate(invalid="ignore"):
        floats = as_numpy(cells).astype(np.float64, copy=False)
    if cells.null_count:
        floats = (floats.view(np.int64) * _present(cells)).view(np.float64)  # np.where would branch on each cell
    if pa.types.is_integer(cells.type) and max(floats.max(initial=0), -floats.min(initial=0)) >= EXACT_INTEGERS:
        return None
    return floats


def numbers(cells: Cells, name: str, mark: DecimalMark) -> tuple[Numbers, Flags]:
    """Each row's number, with 0 in the gaps, and which rows have one."""
    if (floats := _as_floats(cells)) is not None:
        return floats, _present(cells)
    if isinstance(cells, list) and set(map(type, cells)) <= {float, int, NoneType}:
        return flat_numbers([cell or 0 for cell in cells]), np.array([cell is not None for cell in cells], bool)
    values, codes = distinct(cells, name, lambda cell: read_number(cell, mark))
    present = np.array([value is not None for value in values], bool)
    return flat_numbers([0 if value is None else value for value in values])[codes], present[codes]


def read_nest(cell: Any) -> Any:
    """A list held in one cell. In text it is JSON, or as numpy, Python or Postgres prints it."""
    if not isinstance(cell, str):
        return cell
    if (text := cell.strip()) in GAPS:
        return None
    if is_braced := _BRACED.match(text):
        text = text.translate(_BRACKETS)
    if "..." in text:
        raise InputError(
            'its list was cut short with "...", as numpy prints a long array, so numbers are lost; log .tolist()'
        )
    if ("(" in text or "np." in text) and (PRINTED_LIST.match(text) or WRAPPED.match(text)):
        return read_printed(text)
    if text.rfind("[") == 0 and (count := text.count(",") + 1) > limits.ACTIONS:
        raise InputError(f"its list of {count:,} numbers is past the limit of {limits.ACTIONS:,}")
    if text.startswith("[") and "," not in text:
        text = re.sub(r"(?<=[\w.\]])\s+(?=[-\w\[])", ",", text)
        text = re.sub(r"(?<=\d)\.(?!\d)", ".0", text)
    if is_braced or "n" in text or "ue" in text or "se" in text:
        text = _PYTHON_WORD.sub(lambda word: _PYTHON_WORDS[word[0]], text)
    return parse_json(text)


def _is_list_text(text: str) -> bool:
    return bool(PRINTED_LIST.match(text) or _BRACED.match(text))


def _read_items(cell: Any, labels: Container[Label], tuples: bool) -> list[Any]:
    """Text is a list only if it parses as one, and is not one of the `labels`."""
    if not isinstance(cell, str):
        return list(cell) if isinstance(cell, list | tuple) or np.ndim(cell) else [cell]
    text = cell.strip()
    if not (_is_list_text(text) or WRAPPED.match(text)) or (labels and read_label(text) in labels):
        return [cell]
    if text.startswith("{") and text.count("{") == 1:  # its items may be words, with no quotes
        with suppress(csv.Error):
            [items] = csv.reader([text[1:-1]], escapechar="\\", skipinitialspace=True)
            return [None if item == "NULL" else item for item in items]
    if text.startswith("(") and not tuples:
        return [cell]
    if len(text) < _SHORT_LIST:
        with suppress(msgspec.DecodeError):  # many times as fast as what follows
            return msgspec.json.decode(text)
    with suppress(InputError):
        items = parse_json(text) if '"' in text and text.startswith("[") else read_nest(text)
        return items if isinstance(items, list) else [items]
    if text[0] + text[-1] == "[]" and not _QUOTED.sub("", text[1:-1]).strip(", \n"):  # as Python and numpy print labels
        return [label[1:-1] for label in _QUOTED.findall(text)]
    return [cell]


@contextmanager
def items_of(
    cells: Cells, labels: Container[Label] = (), tuples: bool = True
) -> Iterator[tuple[Indices | None, Cells]]:
    """How many items each row lists, and all the items. None, and the cells, if no row has a list.

    Without `tuples`, a text such as (1, 2) is one label.
    """
    lengths = None
    if not isinstance(cells, list) and is_list(cells.type):
        lengths, cells = _sizes(cells) * _present(cells), plain_cells(cells.flatten())
    elif _may_hold_lists(cells):
        lists, codes = distinct(cells, "", lambda cell: _read_items(cell, labels, tuples))
        lists = [lists[code] for code in codes.tolist()]
        lengths, cells = np.fromiter(map(len, lists), np.intp), list(chain.from_iterable(lists))
    try:
        yield lengths, cells
    except RoundError as error:
        if lengths is not None:
            error.index = int(np.searchsorted(np.cumsum(lengths), error.index, side="right"))
        raise


def _may_hold_lists(cells: Cells) -> bool:
    if isinstance(cells, list):
        return not set(map(type, cells)) <= {float, int, bool, NoneType}
    if cells.type != pa.string():
        return is_text(cells.type)
    return b"[" in (data := bytes(cells.buffers()[2] or b"")) or b"(" in data or b"{" in data


def _sizes(lists: Cells) -> Indices:
    if pa.types.is_fixed_size_list(lists.type):
        return np.full(len(lists), lists.type.list_size)
    return np.diff(as_numpy(lists.offsets)).astype(np.intp)


def listed_column(lengths: Indices | None, values: Numbers, present: Flags, gap: Any) -> Column:
    """From what `items_of` gave. A row with nothing but gaps lacks the field; in another, `gap` stands for each."""
    if lengths is None:
        return Column(present.astype(np.intp), values if present.all() else values[present])
    rows = np.repeat(np.arange(len(lengths)), lengths)
    filled = np.bincount(rows[present], minlength=len(lengths)) > 0
    return Column(lengths * filled, np.where(present, values, gap)[filled[rows]])


def listed_numbers(cells: Cells, name: str, mark: DecimalMark) -> Column:
    """Each row's number, or list of them. NaN is a gap."""
    with items_of(cells) as (lengths, items):
        values, present = numbers(items, name, mark)
    return listed_column(lengths, values, present & (values == values), np.nan)


def holds_lists(cells: Cells) -> bool:
    if not isinstance(cells, list) and pa.types.is_nested(cells.type):
        return not pa.types.is_struct(cells.type)
    if not isinstance(cells, list) and (pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)):
        return False
    filled = (cell for cell in as_list(cells) if cell is not None and not (isinstance(cell, str) and cell in GAPS))
    if isinstance(first := next(filled, None), str):
        return _is_list_text(first.strip())
    return hasattr(first, "__len__") and not isinstance(first, Mapping)


def nested(cells: Cells, name: str, field: str, layout: Layout) -> Column:
    """A field that has all of a row's numbers in one cell."""
    if field != "action_set" and (column := _from_lists(cells, field, layout.item_shape(field))):
        return checked_column(field, column)
    if isinstance(cells, list) and str not in map(type, cells):
        return make_column(field, cells, layout)
    values, codes = distinct(cells, name, read_nest)
    return make_column(field, [values[code] for code in codes.tolist()], layout)


def _from_lists(cells: Cells, field: str, shape: tuple[int, ...]) -> Column | None:
    """Arrow lists of the right lengths, without making Python objects."""
    if isinstance(cells, list) or not is_list(cells.type):
        return None
    present = _present(cells)
    lengths = present.astype(np.intp)
    for depth, size in enumerate((None,) * (field in PER_ACTION_FIELDS) + shape):
        if not is_list(cells.type) or (depth and cells.null_count):
            return None
        sizes = _sizes(cells) if depth else _sizes(cells)[present]
        if not (sizes > 0 if size is None else sizes == size).all():
            return None
        if size is None:
            lengths[present] = sizes
        cells = cells.flatten()
    floats = None if cells.null_count else _as_floats(cells)
    return None if floats is None else Column(lengths, floats.reshape(-1, *shape))
