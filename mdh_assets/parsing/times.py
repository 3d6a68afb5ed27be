"""Times from text and numbers. A cell that is not a whole, real date becomes null."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.errors import UsageError
from mdh_assets.parsing import numbers
from mdh_assets.parsing.ambiguity import AmbiguousValue
from mdh_assets.tables import formatting
from mdh_assets.tables.formatting import TEXT
from mdh_assets.tables.masks import Mask, matches, only, patched, quick_cast, to_mask, trimmed

EPOCH_UNITS = {"epoch_s": "s", "epoch_ms": "ms", "epoch_us": "us", "epoch_ns": "ns"}

_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d(:?\d\d)?)?)?"
_ZONED = r".*:\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)"
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_WORDS = {
    spelling: number
    for number, name in enumerate(_MONTHS, 1)
    for spelling in (name, name[:3], str(number), f"{number:02}")
} | {"sept": 9}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_CLOCK = (
    r"(?:(?:t|,? +(?:at +)?)(?P<hour>\d\d?)(?P<minute>:\d\d)(?:(?P<second>:\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r" *(?P<half>[ap]\.?m\.?)? *(?P<zone>z|(?:utc|gmt)?(?:[+-]\d\d(?::?\d\d)?)?))?"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_EITHER_ORDER = r"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>\d{4})"
_SPELLINGS = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?|[a-z]{3})[-/.](?P<day>\d\d?)",
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    _DAY + r"\.?[-/ ]*(?P<month>[a-z]{3,9})\.?,?[-/ ]*(?P<year>\d{4})",
    r"(?P<month>[a-z]{3,9})\.?[-/ ]+" + _DAY + r",?[-/ ]+(?P<year>\d{4})",
    _EITHER_ORDER,
)
_FIGURES_APART = re.compile(r"%[Ymd]([-/.]%[Ymd]){2}( %H:%M(:%S)?)?")
_SHORT_YEAR = r"(?i)\d\d?[-/.](\d\d?|[a-z]{3})[-/.]\d\d( .*)?"


def check_format(spelling: str) -> None:
    """strptime would give a missing year as 1900, and a missing month as January."""
    if spelling not in EPOCH_UNITS and not re.search("%[YyG]", spelling):
        raise UsageError(
            f"The date format {spelling!r} has no year. Use strptime codes, as in '%d/%m/%Y %H:%M', "
            f"or one of {', '.join(EPOCH_UNITS)}."
        )
    if "%d" in spelling and not re.search("%[mbB]", spelling):
        raise UsageError(f"The date format {spelling!r} has a day but no month. The month is %m; %M is the minute.")


def from_text(text: pa.ChunkedArray, zone: str | None, formats: Sequence[str]) -> pa.ChunkedArray:
    """ISO 8601 is always read. So are `formats` or, without any, every spelling that has one meaning."""
    if not formats and (quick := quick_cast(text, pa.timestamp("us", zone))) is not None:
        return quick
    text = trimmed(text)
    iso = text if (plain := matches(text, _ISO)).all() else only(text, plain)
    for spelling in formats:
        iso = pc.coalesce(_by_format(text, spelling), iso)
    odd = to_mask(text.is_valid()) & ~plain
    if not formats and odd.any():
        positions = np.flatnonzero(odd)
        if (short := matches(text.filter(odd), _SHORT_YEAR)).any() and short.sum() * 2 > len(text) - text.null_count:
            raise AmbiguousValue(
                "its year has two digits", 'date_format="%m/%d/%y", or the like', int(positions[short.argmax()])
            )
        iso = patched(iso, odd, _respell(text.filter(odd), positions))
    return _from_iso(iso, zone)


def _by_format(text: pa.ChunkedArray, spelling: str) -> pa.ChunkedArray:
    """The cells that are in this format, as ISO text."""
    if spelling in EPOCH_UNITS:
        return _from_epoch(text, EPOCH_UNITS[spelling]).cast(TEXT)
    if not _FIGURES_APART.fullmatch(spelling):
        return _by_pandas(text, spelling)
    # Arrow is ten times as fast. It takes 31 February for 3 March, 60 seconds for a minute and 24 for a year.
    quick = pc.strptime(text, spelling, "s", error_is_null=True)
    sure = to_mask(pc.greater(pc.day(quick), 3)) & to_mask(pc.greater(pc.year(quick), 999))
    sure &= to_mask(pc.greater(pc.second(quick), 1)) | ("%S" not in spelling)
    return patched(quick.cast(TEXT), ~sure, _by_pandas(text.filter(~sure), spelling))


def _by_pandas(text: pa.ChunkedArray, spelling: str) -> pa.ChunkedArray:
    distinct = text.unique().drop_null()
    # pandas would read these words as the present moment, whatever the format.
    distinct = distinct.filter(~matches(distinct, "now|today"))
    try:
        parsed = pd.to_datetime(distinct.to_pandas(), format=spelling, errors="coerce", utc="%z" in spelling.lower())
    except ValueError as error:
        raise UsageError(f"The date format {spelling!r} cannot be used: {error}") from None
    return pa.chunked_array([pa.array(parsed)]).cast(TEXT).take(pc.index_in(text, value_set=distinct))


def _from_epoch(text: pa.ChunkedArray, unit: str) -> pa.ChunkedArray:
    places = {"s": 6, "ms": 3}.get(unit, 0)
    exact = numbers.from_text(text, pa.decimal128(24, places), numbers.POINT)
    ticks = numbers.convert(exact.combine_chunks().view(pa.decimal128(24, 0)), pa.int64())
    if unit != "ns":
        ticks = only(ticks, to_mask(pc.less(pc.abs(ticks), 253_402_300_800 * 10**6)))
    return pa.chunked_array([ticks]).cast(pa.timestamp("ns" if unit == "ns" else "us", "UTC"))


def _respell(text: pa.ChunkedArray, positions: Mask) -> pa.ChunkedArray:
    """Other spellings as ISO text."""
    encoded = text.combine_chunks().dictionary_encode()
    distinct = pc.utf8_lower(pc.replace_substring_regex(encoded.dictionary, "[\u00a0\u202f]", " "))
    iso = pa.nulls(len(distinct), TEXT)
    for spelling in _SPELLINGS:
        found = pc.extract_regex(distinct, f"^{_WEEKDAY}{spelling}{_CLOCK}$")
        if found.null_count == len(found):
            continue
        fields = dict(zip((field.name for field in found.type), found.flatten(), strict=True))
        if spelling == _EITHER_ORDER and _month_is_first(fields, encoded.indices.to_numpy(), positions):
            fields["day"], fields["month"] = fields["month"], fields["day"]
        iso = pc.coalesce(iso, _assemble(fields))
    return iso.take(encoded.indices)


def _month_is_first(fields: dict[str, pa.Array], cells: Mask, positions: Mask) -> bool:
    first, second, year = (fields[name].cast(pa.int64()).fill_null(0).to_numpy() for name in ("day", "month", "year"))

    def exists(day: Mask, month: Mask) -> Mask:
        start = ((year - 1970) * 12 + month - 1).astype("M8[M]")
        days = ((start + np.timedelta64(1, "M")).astype("M8[D]") - start.astype("M8[D]")).astype(int)
        return np.asarray((month >= 1) & (month <= 12) & (day >= 1) & (day <= days))

    as_written, swapped = exists(first, second), exists(second, first)
    day_first, month_first = as_written & ~swapped, swapped & ~as_written
    either = as_written & swapped & (first != second)
    option = 'date_format="%d/%m/%Y" or "%m/%d/%Y", with the time if it has one'
    if day_first.any() and month_first.any():
        later = max(day_first[cells].argmax(), month_first[cells].argmax())
        raise AmbiguousValue("other dates have day and month in the opposite order", option, int(positions[later]))
    if either.any() and not (day_first.any() or month_first.any()):
        raise AmbiguousValue("the day or the month may come first", option, int(positions[either[cells].argmax()]))
    return bool(month_first.any())


def _assemble(fields: dict[str, pa.Array]) -> pa.Array:
    def given(name: str, otherwise: str) -> pa.Array:
        return pc.if_else(pc.equal(fields[name], ""), pa.scalar(otherwise, TEXT), fields[name])

    def two_digits(values: pa.Array) -> pa.Array:
        return pc.utf8_lpad(values.cast(TEXT), 2, "0")

    month = pa.array(_MONTH_WORDS.values()).take(pc.index_in(fields["month"], pa.array(_MONTH_WORDS, TEXT)))
    hour = given("hour", "0").cast(pa.int64()).fill_null(0).to_numpy()
    morning, afternoon = (to_mask(pc.starts_with(fields["half"], letter)) for letter in "ap")
    on_dial = morning | afternoon
    hour = pa.array(np.where(on_dial, hour % 12 + 12 * afternoon, hour), mask=on_dial & (hour > 12))
    zone = pc.replace_substring_regex(pc.replace_substring_regex(fields["zone"], "^(z|utc|gmt)$", "Z"), "utc|gmt", "")
    pieces = [fields["year"], "-", two_digits(month), "-", two_digits(fields["day"]), "T", two_digits(hour)]
    pieces += [given("minute", ":00"), given("second", ":00"), ".", given("fraction", "0"), zone]
    return formatting.join_text(*pieces)


def _from_iso(iso: pa.ChunkedArray, zone: str | None) -> pa.ChunkedArray:
    if (quick := quick_cast(iso, pa.timestamp("us", zone))) is not None:
        return quick
    zoned = matches(iso, _ZONED)
    unit = "ns" if matches(iso, r".*\.\d{6}0*[1-9].*").any() else "us"
    local = in_zone(_parse(only(iso, ~zoned), pa.timestamp(unit)), zone)
    if not zoned.any():
        return local
    if zone is None:
        # A column without a zone holds UTC at best: any other offset would be lost.
        zoned &= matches(iso, ".*(Z|[+-]00(:?00)?)")
    return pc.coalesce(local, _parse(only(iso, zoned), pa.timestamp(unit, "UTC")).cast(local.type))


def _parse(iso: pa.ChunkedArray, type_: pa.DataType) -> pa.ChunkedArray:
    if (quick := quick_cast(iso, type_)) is not None:
        return quick
    parsed = pd.to_datetime(iso.to_pandas(), format="ISO8601", errors="coerce", utc=True)
    if type_.unit == "ns":
        parsed = parsed.where(parsed.dt.year.between(1678, 2261))
    return pa.chunked_array([pa.array(parsed)]).cast(type_)


def in_zone(times: pa.ChunkedArray, zone: str | None) -> pa.ChunkedArray:
    """Times without a zone are read as the zone's own. One that the clock skipped or repeated becomes null."""
    if zone is None or times.type.tz:
        return times.cast(pa.timestamp(times.type.unit, zone))
    early, late = (pc.assume_timezone(times, zone, ambiguous=side, nonexistent=side) for side in ("earliest", "latest"))
    return only(early, to_mask(pc.equal(early, late)))


def infer(text: pa.ChunkedArray, formats: Sequence[str]) -> pa.ChunkedArray | None:
    """The column as times, if every cell is one and none would lose its offset. `text` is trimmed."""
    present = len(text) - text.null_count
    spelt = "|".join(re.sub(r"\?P<\w+>", "", spelling) for spelling in _SPELLINGS)
    if not formats and matches(text, f"(?i){_WEEKDAY}({spelt}).*").sum() < present:
        return None
    times = from_text(text, None, formats)
    zoned = matches(text, r"(?i).*:\d\d(\.\d+)? *(z|utc|gmt|[+-]\d\d(:?\d\d)?)").sum()
    if times.null_count > text.null_count or 0 < zoned < present:
        return None
    return in_zone(times, "UTC") if zoned else times
