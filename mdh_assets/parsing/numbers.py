"""Parsing of numbers from text, and conversion between number types. A cell that would change becomes null."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.parsing.ambiguity import AmbiguousValue
from mdh_assets.tables import arrow, formatting
from mdh_assets.tables.formatting import TEXT
from mdh_assets.tables.masks import matches, only, patched, quick_cast, to_mask, trimmed

_UNGROUPED_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?"
# Such as `1.100` or `12,345`, where the mark may stand before decimals or between thousands.
_AMBIGUOUS_NUMBER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
# A leading zero or plus sign, or an exponent without a sign (`12E3`), is more likely part of a code.
_CANONICAL_NUMBER = r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]\d{1,3})?"
# For each decimal mark, the characters that may separate thousands.
_THOUSANDS_MARKS = {".": ", '\u00a0\u202f\u2019", ",": ". '\u00a0\u202f\u2019"}
# Spreadsheets write longer integers with an exponent, and drop their last digits.
_LARGEST_WITH_EXPONENT = 1e11
# A cell that shows the decimal mark may be a typo, so a few such cells must not decide a whole column.
_MAX_AMBIGUOUS_PER_EVIDENCE = 20
_MIN_EVIDENCE_FOR_UNUSUAL_MARK = 10


@dataclass(frozen=True)
class Marks:
    """What is known about a column's decimal mark before its cells are read.

    Attributes:
        declared: The mark that the user gave in `decimal=`, if any.
        usual: The mark that this kind of source usually has, or None if neither is usual.
        one_writer: Whether one program wrote every cell, so that some cells show what a mark means in others.
            That is not so in a sheet or in JSON, which may hold the number 1.234 beside the text `1.234,5`.
    """

    declared: str | None = None
    usual: str | None = "."
    one_writer: bool = False

    @property
    def expected(self) -> str | None:
        return self.declared or self.usual


POINT = Marks(".")


def from_text(text: pa.ChunkedArray, type_: pa.DataType, marks: Marks) -> pa.ChunkedArray:
    """Parse text as integers, decimals or floats.

    Raises:
        AmbiguousValue: The column does not show whether a cell such as `1,100` has decimals or thousands.
    """
    if pa.types.is_integer(type_):
        values = None if _has_hex(text) else quick_cast(text, type_)
        return _parse_integers(_normalize(text, marks), type_) if values is None else values
    if pa.types.is_decimal(type_):
        return _parse_decimals(_normalize(text, marks), type_)
    values = quick_cast(text, pa.float64()) if marks.expected == "." else None
    if values is None:
        special = only(text, matches(text, "(?i)nan|[+-]?inf(inity)?"))
        text = pc.coalesce(_normalize(text, marks), special)
        values = text.cast(pa.float64())
    return convert(_null_if_rounded(values, text), type_)


def _has_hex(text: pa.ChunkedArray) -> bool:
    """Return whether any cell may be hexadecimal, because Arrow's cast would read the code `0x1F` as 31."""
    return any(arrow.offsets_and_data(chunk)[1].max(initial=0) > ord("9") for chunk in text.chunks)


def _number_pattern(mark: str) -> str:
    """Return a regular expression for the numbers that have this decimal mark, with or without thousands marks."""
    grouped = rf"[1-9]\d{{0,2}}([{_THOUSANDS_MARKS[mark]}]\d{{3}})+"
    return _UNGROUPED_NUMBER.replace(r"\.", f"[{mark}]") + rf"|[+-]?{grouped}([{mark}]\d*)?"


def _normalize(text: pa.ChunkedArray, marks: Marks) -> pa.ChunkedArray:
    """Rewrite each number as Arrow reads it, such as `1.234,5` as `1234.5`. Any other cell becomes null."""
    mark = marks.declared
    # A shortcut for plain decimal commas. No cell has three digits after its comma, so none is ambiguous.
    if marks.expected == "," and matches(text, r"-?\d+(,(\d\d?|\d{4,}))?").sum() + text.null_count == len(text):
        return pc.replace_substring(text, ",", ".")
    already_normal = matches(text, r"-?\d+(\.\d+)?" if marks.expected == "." else r"-?\d+")
    needs_work = ~already_normal & to_mask(text.is_valid())
    if not needs_work.any():
        return text
    if mark is None and marks.usual == "." and not to_mask(pc.match_substring(text.filter(needs_work), ",")).any():
        mark = "."
    elif mark is None:
        # The mark is still open, so every cell counts as evidence and may have to be rewritten.
        needs_work = to_mask(text.is_valid())
    cells = pc.replace_substring(trimmed(text.filter(needs_work)), "\u2212", "-")
    if mark is None:
        mark = _decimal_mark(cells, np.flatnonzero(needs_work), marks)
    cells = only(cells, matches(cells, _number_pattern(mark)))
    cells = pc.replace_substring_regex(cells, f"[{_THOUSANDS_MARKS[mark]}]|^[+]", "")
    return patched(text, needs_work, pc.replace_substring(cells, ",", "."))


def _decimal_mark(text: pa.ChunkedArray, positions: np.ndarray, marks: Marks) -> str:
    """Return the decimal mark that the cells show.

    `1.100` can mean 1.1 or 1,100, so it is ambiguous. `1,5` and `1.234,5` can be read with only one mark, so they are
    evidence for that mark. `positions` gives each cell's place in its column, for the error.

    Raises:
        AmbiguousValue: Some cells are ambiguous, and the evidence is too weak to settle them.
    """
    fits_point, fits_comma = (matches(text, _number_pattern(mark)) for mark in ".,")
    only_point, only_comma = fits_point & ~fits_comma, fits_comma & ~fits_point
    ambiguous = matches(text, _AMBIGUOUS_NUMBER)
    if marks.usual == "." and not only_comma.any():
        # Where the point is usual and no cell speaks against it, `1.100` is 1.1. Only `1,100` is in doubt.
        ambiguous &= to_mask(pc.match_substring(text, ","))
    mark, evidence = (",", only_comma) if only_comma.sum() > only_point.sum() else (".", only_point)
    if not ambiguous.any():
        return mark

    has_thousands_mark = to_mask(pc.match_substring(text, "." if mark == "," else ","))
    # These cells would become a thousand times larger than they are under the other mark.
    read_as_thousands = ambiguous & has_thousands_mark
    # The evidence must all point one way, and be enough for the number of ambiguous cells.
    settled = only_point.any() != only_comma.any() and evidence.sum() * _MAX_AMBIGUOUS_PER_EVIDENCE >= ambiguous.sum()
    # Where cells had several writers, the way in which one is written does not prove that another means thousands.
    settled &= marks.usual is not None and (marks.one_writer or not read_as_thousands.any())
    if mark != marks.usual:
        # A mark that is unusual for the kind of file needs more evidence. Cells with both marks are the strongest.
        with_both_marks = (evidence & has_thousands_mark).sum()
        settled &= evidence.sum() >= ambiguous.sum()
        settled &= with_both_marks > 0 or evidence.sum() >= _MIN_EVIDENCE_FOR_UNUSUAL_MARK
        # Only cells such as `1.234,5` show that `1.234` is over a thousand.
        settled &= mark == "." or with_both_marks >= read_as_thousands.sum()
    if not settled:
        doubt = "its separator may mark decimals or thousands"
        raise AmbiguousValue(doubt, 'decimal="." or decimal=","', int(positions[ambiguous.argmax()]))
    return mark


def _parse_integers(normalized: pa.ChunkedArray, type_: pa.DataType) -> pa.ChunkedArray:
    """Parse normalized text as integers. `12.0` and `1e+05` are whole numbers, and `4.7` becomes null."""
    if (values := quick_cast(normalized, type_)) is not None:
        return values
    whole = pc.replace_substring_regex(normalized, r"\.0*$", "", max_replacements=1)
    exponent = to_mask(pc.match_substring(normalized, "e", ignore_case=True))
    if exponent.any():
        floats = normalized.filter(exponent).cast(pa.float64())
        floats = only(floats, to_mask(pc.less(pc.abs(floats), _LARGEST_WITH_EXPONENT)))
        whole = patched(whole, exponent, convert(floats, pa.int64()))
    return convert(only(whole, matches(whole, r"-?\d{1,38}")).cast(pa.decimal128(38, 0)), type_)


def _parse_decimals(normalized: pa.ChunkedArray, type_: pa.DataType) -> pa.ChunkedArray:
    """Parse normalized text as decimals. A cell with more digits than the type holds becomes null."""
    fits = rf"-?0*\d{{0,{type_.precision - type_.scale}}}(\.\d{{0,{type_.scale}}}0*)?"
    return only(normalized, matches(normalized, fits)).cast(type_)


def _null_if_rounded(values: pa.ChunkedArray, text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the parsed floats, with null for each that overflowed or that is a rounded whole number."""
    large = to_mask(pc.greater_equal(pc.abs(values), 2.0**53))
    if not large.any():
        return values
    large_text, large_values = text.filter(large), values.filter(large)
    kept = ~to_mask(pc.is_inf(large_values)) | matches(large_text, "(?i)[+-]?inf(inity)?")
    whole = matches(large_text, r"[+-]?\d{1,38}(\.0*)?")
    exact = pc.equal(
        large_text.filter(whole).cast(pa.decimal128(38, 0)),
        large_values.filter(whole).cast(pa.decimal128(38, 0), safe=False),
    )
    kept[whole] = to_mask(exact)
    return patched(values, large, only(large_values, kept))


def convert(values: pa.ChunkedArray, type_: pa.DataType) -> pa.ChunkedArray:
    """Convert numbers to another number type, with null for each value that would change.

    The one exception is a fraction that is converted to a float type, which may round.
    """
    kinds, source = pa.types, values.type
    if source == type_:
        return values
    if kinds.is_decimal(type_) or (kinds.is_decimal(source) and (source.scale or kinds.is_floating(type_))):
        return from_text(values.cast(TEXT), type_, POINT)
    if kinds.is_floating(type_):
        result = values.cast(type_, safe=False)
        keep = to_mask(pc.equal(result.cast(source, safe=False), values))
        if kinds.is_floating(source):
            # A fraction may round, but a whole number may be an id and must survive exactly.
            keep |= to_mask(pc.not_equal(pc.floor(values), values))
        return only(result, keep)
    limits = np.iinfo(type_.to_pandas_dtype())
    if kinds.is_floating(source):
        floats = values.cast(pa.float64()).to_numpy()
        # Past 2**53 a float no longer says which integer was meant.
        fits = (
            (np.floor(floats) == floats)
            & (floats >= max(limits.min, 1 - 2**53))
            & (floats <= min(limits.max, 2**53 - 1))
        )
        return only(values, fits).cast(type_, safe=False)
    wide = values.cast(pa.decimal128(38, 0))
    low, high = (pa.scalar(Decimal(int(limit)), wide.type) for limit in (limits.min, limits.max))
    return only(wide, to_mask(pc.and_(pc.greater_equal(wide, low), pc.less_equal(wide, high)))).cast(type_)


def infer(text: pa.ChunkedArray, marks: Marks) -> pa.ChunkedArray | None:
    """Return trimmed text as numbers if no cell would lose a digit, as `007` would, or else None."""
    whole = quick_cast(text, pa.int64())
    if whole is not None:
        return whole if whole.cast(text.type).equals(text) else None
    if marks.expected != ".":
        if matches(text, r"[+-]?0\d.*|[+].*|.* .*").any():
            return None
        normalized = _normalize(text, marks)
        return infer(normalized, POINT) if normalized.null_count == text.null_count else None
    if matches(text, _CANONICAL_NUMBER).sum() + text.null_count < len(text):
        return None
    values = text.cast(pa.float64())
    if _has_version_numbers(text):
        return None
    # A float64 holds any 15 digits, so only longer cells, and those that overflowed, can have lost some.
    long = to_mask(pc.greater(pc.binary_length(text), 15)) | to_mask(pc.is_inf(values))
    long_text, long_values = text.filter(long), values.filter(long)
    if matches(long_text, r"-?\d+").any():
        return None
    prints_differently = to_mask(pc.not_equal(long_values.cast(text.type), long_text))
    pairs = zip(long_text.filter(prints_differently), long_values.filter(prints_differently), strict=True)
    return values if all(formatting.is_exactly(cell.as_py(), number.as_py()) for cell, number in pairs) else None


def _has_version_numbers(text: pa.ChunkedArray) -> bool:
    """Return whether the column has a pair such as `3.1` and `3.10`, which as numbers would become one value."""
    ending_in_zero = text.filter(pc.ends_with(text, "0"))
    ending_in_zero = ending_in_zero.filter(matches(ending_in_zero, r"\d+\.[1-9]0")).unique()
    return bool(len(ending_in_zero) and pc.any(pc.is_in(text, pc.utf8_slice_codeunits(ending_in_zero, 0, -1))).as_py())
