"""Numbers from text and from other numbers. A cell that cannot be converted exactly becomes null."""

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

_PLAIN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?"
_EITHER_MARK = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_NOTHING_TO_LOSE = r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]\d{1,3})?"
_GROUPING = {".": ", '\u00a0\u202f\u2019", ",": ". '\u00a0\u202f\u2019"}
# Spreadsheets write longer integers with an exponent, and drop their last digits.
_LARGEST_WITH_EXPONENT = 1e11
# Cells that show the decimal mark may be typos. These say when there are too many for that.
_MOST_DECIDED_BY_ONE, _ENOUGH_FOR_UNUSUAL = 20, 10


@dataclass(frozen=True)
class Marks:
    """What is known of a column's decimal mark before its cells are seen.

    Only where `one_writer` spelt every cell do some show what the mark means in others. A sheet or a JSON
    column may hold the number 1.234 beside the text 1.234,5.
    """

    declared: str | None = None
    usual: str | None = "."
    one_writer: bool = False

    @property
    def expected(self) -> str | None:
        return self.declared or self.usual


POINT = Marks(".")


def from_text(text: pa.ChunkedArray, type_: pa.DataType, marks: Marks) -> pa.ChunkedArray:
    if pa.types.is_integer(type_):
        values = None if _has_hex(text) else quick_cast(text, type_)
        return _integers(_respell(text, marks), type_) if values is None else values
    if pa.types.is_decimal(type_):
        return _decimals(_respell(text, marks), type_)
    values = quick_cast(text, pa.float64()) if marks.expected == "." else None
    if values is None:
        special = only(text, matches(text, "(?i)nan|[+-]?inf(inity)?"))
        text = pc.coalesce(_respell(text, marks), special)
        values = text.cast(pa.float64())
    return convert(_without_rounded(values, text), type_)


def _has_hex(text: pa.ChunkedArray) -> bool:
    """Arrow would read the code 0x1F as 31."""
    return any(arrow.offsets_and_data(chunk)[1].max(initial=0) > ord("9") for chunk in text.chunks)


def _spelt_with(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{_GROUPING[mark]}]\d{{3}})+"
    return _PLAIN.replace(r"\.", f"[{mark}]") + rf"|[+-]?{grouped}([{mark}]\d*)?"


def _respell(text: pa.ChunkedArray, marks: Marks) -> pa.ChunkedArray:
    """Each number in the spelling that Arrow reads, and null for the rest."""
    mark = marks.declared
    if marks.expected == "," and matches(text, r"-?\d+(,(\d\d?|\d{4,}))?").sum() + text.null_count == len(text):
        return pc.replace_substring(text, ",", ".")
    simple = matches(text, r"-?\d+(\.\d+)?" if marks.expected == "." else r"-?\d+")
    odd = ~simple & to_mask(text.is_valid())
    if not odd.any():
        return text
    if mark is None and marks.usual == "." and not to_mask(pc.match_substring(text.filter(odd), ",")).any():
        mark = "."
    elif mark is None:
        odd = to_mask(text.is_valid())
    rest = pc.replace_substring(trimmed(text.filter(odd)), "\u2212", "-")
    if mark is None:
        mark = _decimal_mark(rest, np.flatnonzero(odd), marks)
    rest = only(rest, matches(rest, _spelt_with(mark)))
    rest = pc.replace_substring_regex(rest, f"[{_GROUPING[mark]}]|^[+]", "")
    return patched(text, odd, pc.replace_substring(rest, ",", "."))


def _decimal_mark(text: pa.ChunkedArray, positions: np.ndarray, marks: Marks) -> str:
    point, comma = (matches(text, _spelt_with(mark)) for mark in ".,")
    either = matches(text, _EITHER_MARK)
    if marks.usual == "." and not (comma & ~point).any():
        either &= to_mask(pc.match_substring(text, ","))
    for_point, for_comma = point & ~comma, comma & ~point
    mark, deciding = (",", for_comma) if for_comma.sum() > for_point.sum() else (".", for_point)
    if not either.any():
        return mark
    settled = for_point.any() != for_comma.any() and deciding.sum() * _MOST_DECIDED_BY_ONE >= either.sum()
    grouping = to_mask(pc.match_substring(text, "." if mark == "," else ","))
    settled &= marks.usual is not None and (marks.one_writer or not (either & grouping).any())
    if mark != marks.usual:
        shown = (deciding & grouping).sum()
        settled &= deciding.sum() >= either.sum() and (shown > 0 or deciding.sum() >= _ENOUGH_FOR_UNUSUAL)
        # Only cells such as 1.234,5 show that 1.234 is over a thousand.
        settled &= mark == "." or shown >= (either & grouping).sum()
    if not settled:
        doubt = "its separator may mark decimals or thousands"
        raise AmbiguousValue(doubt, 'decimal="." or decimal=","', int(positions[either.argmax()]))
    return mark


def _integers(plain: pa.ChunkedArray, type_: pa.DataType) -> pa.ChunkedArray:
    if (values := quick_cast(plain, type_)) is not None:
        return values
    whole = pc.replace_substring_regex(plain, r"\.0*$", "", max_replacements=1)
    exponent = to_mask(pc.match_substring(plain, "e", ignore_case=True))
    if exponent.any():
        floats = plain.filter(exponent).cast(pa.float64())
        floats = only(floats, to_mask(pc.less(pc.abs(floats), _LARGEST_WITH_EXPONENT)))
        whole = patched(whole, exponent, convert(floats, pa.int64()))
    return convert(only(whole, matches(whole, r"-?\d{1,38}")).cast(pa.decimal128(38, 0)), type_)


def _decimals(plain: pa.ChunkedArray, type_: pa.DataType) -> pa.ChunkedArray:
    fits = rf"-?0*\d{{0,{type_.precision - type_.scale}}}(\.\d{{0,{type_.scale}}}0*)?"
    return only(plain, matches(plain, fits)).cast(type_)


def _without_rounded(values: pa.ChunkedArray, text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Nulls the numbers that overflowed, and whole numbers that a float holds only roughly."""
    large = to_mask(pc.greater_equal(pc.abs(values), 2.0**53))
    if not large.any():
        return values
    spelt, read = text.filter(large), values.filter(large)
    kept = ~to_mask(pc.is_inf(read)) | matches(spelt, "(?i)[+-]?inf(inity)?")
    whole = matches(spelt, r"[+-]?\d{1,38}(\.0*)?")
    exact = pc.equal(
        spelt.filter(whole).cast(pa.decimal128(38, 0)), read.filter(whole).cast(pa.decimal128(38, 0), safe=False)
    )
    kept[whole] = to_mask(exact)
    return patched(values, large, only(read, kept))


def convert(values: pa.ChunkedArray, type_: pa.DataType) -> pa.ChunkedArray:
    """One number type to another. Only a declared narrower float may round, and only fractions."""
    kinds, source = pa.types, values.type
    if source == type_:
        return values
    if kinds.is_decimal(type_) or (kinds.is_decimal(source) and (source.scale or kinds.is_floating(type_))):
        return from_text(values.cast(TEXT), type_, POINT)
    if kinds.is_floating(type_):
        result = values.cast(type_, safe=False)
        back = to_mask(pc.equal(result.cast(source, safe=False), values))
        if kinds.is_floating(source):
            back |= to_mask(pc.not_equal(pc.floor(values), values))
        return only(result, back)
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
    """The column as numbers, if no cell would lose a digit. `text` is trimmed."""
    whole = quick_cast(text, pa.int64())
    if whole is not None:
        return whole if whole.cast(text.type).equals(text) else None
    if marks.expected != ".":
        if matches(text, r"[+-]?0\d.*|[+].*|.* .*").any():
            return None
        respelt = _respell(text, marks)
        return infer(respelt, POINT) if respelt.null_count == text.null_count else None
    if matches(text, _NOTHING_TO_LOSE).sum() + text.null_count < len(text):
        return None
    values = text.cast(pa.float64())
    if _has_versions(text):
        return None
    long = to_mask(pc.greater(pc.binary_length(text), 15)) | to_mask(pc.is_inf(values))
    spelt, read = text.filter(long), values.filter(long)
    if matches(spelt, r"-?\d+").any():
        return None
    unlike = to_mask(pc.not_equal(read.cast(text.type), spelt))
    pairs = zip(spelt.filter(unlike), read.filter(unlike), strict=True)
    return values if all(formatting.is_exactly(cell.as_py(), number.as_py()) for cell, number in pairs) else None


def _has_versions(text: pa.ChunkedArray) -> bool:
    """3.1 beside 3.10 are two releases or sections, which as numbers would be one."""
    tens = text.filter(pc.ends_with(text, "0"))
    tens = tens.filter(matches(tens, r"\d+\.[1-9]0")).unique()
    return bool(len(tens) and pc.any(pc.is_in(text, pc.utf8_slice_codeunits(tens, 0, -1))).as_py())
