"""Parsing of times from text. A cell that is not a complete, real date becomes null.

Other ways of writing a time are first rewritten as ISO 8601 text, and only that text is parsed.
"""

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
_TIME_OF_DAY = (
    r"(?:(?:t|,? +(?:at +)?)(?P<hour>\d\d?)(?P<minute>:\d\d)(?:(?P<second>:\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r" *(?P<half>[ap]\.?m\.?)? *(?P<zone>z|(?:utc|gmt)?(?:[+-]\d\d(?::?\d\d)?)?))?"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
# The groups are named as if the day came first. They are swapped if the column shows that the month does.
_EITHER_ORDER = r"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>\d{4})"
_DATE_PATTERNS = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?|[a-z]{3})[-/.](?P<day>\d\d?)",
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    _DAY + r"\.?[-/ ]*(?P<month>[a-z]{3,9})\.?,?[-/ ]*(?P<year>\d{4})",
    r"(?P<month>[a-z]{3,9})\.?[-/ ]+" + _DAY + r",?[-/ ]+(?P<year>\d{4})",
    _EITHER_ORDER,
)
# The formats that Arrow's strptime is used for: numbers with separators between them, such as `%d/%m/%Y %H:%M`.
_ARROW_FORMAT = re.compile(r"%[Ymd]([-/.]%[Ymd]){2}( %H:%M(:%S)?)?")
_YEAR_10000_IN_MICROSECONDS = 253_402_300_800 * 10**6
_SHORT_YEAR = r"(?i)\d\d?[-/.](\d\d?|[a-z]{3})[-/.]\d\d( .*)?"


def check_format(date_format: str) -> None:
    """Refuse a date format that lacks a year or a month, because strptime would fill in 1900 or January."""
    if date_format not in EPOCH_UNITS and not re.search("%[YyG]", date_format):
        raise UsageError(
            f"The date format {date_format!r} has no year. Use strptime codes, as in '%d/%m/%Y %H:%M', "
            f"or one of {', '.join(EPOCH_UNITS)}."
        )
    if "%d" in date_format and not re.search("%[mbB]", date_format):
        raise UsageError(f"The date format {date_format!r} has a day but no month. The month is %m; %M is the minute.")


def from_text(text: pa.ChunkedArray, zone: str | None, formats: Sequence[str]) -> pa.ChunkedArray:
    """Parse text as timestamps in `zone`.

    ISO 8601 is always read. Other cells are read by `formats` or, if there are none, by the common patterns, such as `1
    Mar 2026` and `31/03/2026`.

    Raises:
        AmbiguousValue: The column does not show the order of day and month, or most of its years have two digits.
    """
    if not formats and (quick := quick_cast(text, pa.timestamp("us", zone))) is not None:
        return quick
    text = trimmed(text)
    iso = text if (is_iso := matches(text, _ISO)).all() else only(text, is_iso)
    for date_format in formats:
        iso = pc.coalesce(_format_to_iso(text, date_format), iso)
    not_iso = to_mask(text.is_valid()) & ~is_iso
    if not formats and not_iso.any():
        positions = np.flatnonzero(not_iso)
        if (short_year := matches(text.filter(not_iso), _SHORT_YEAR)).any() and short_year.sum() * 2 > len(
            text
        ) - text.null_count:
            raise AmbiguousValue(
                "its year has two digits", 'date_format="%m/%d/%y", or the like', int(positions[short_year.argmax()])
            )
        iso = patched(iso, not_iso, _patterns_to_iso(text.filter(not_iso), positions))
    return _from_iso(iso, zone)


def _format_to_iso(text: pa.ChunkedArray, date_format: str) -> pa.ChunkedArray:
    """Rewrite the cells that are in this format as ISO text. The others become null."""
    if date_format in EPOCH_UNITS:
        return _from_epoch(text, EPOCH_UNITS[date_format]).cast(TEXT)
    if not _ARROW_FORMAT.fullmatch(date_format):
        return _format_to_iso_by_pandas(text, date_format)
    # Arrow is ten times as fast as pandas, but lenient: it reads 31 February as 3 March, second 60 as the next
    # minute, and `24` as the year 24. Every result that could have come about in such a way goes to pandas.
    by_arrow = pc.strptime(text, date_format, "s", error_is_null=True)
    trusted = to_mask(pc.greater(pc.day(by_arrow), 3)) & to_mask(pc.greater(pc.year(by_arrow), 999))
    trusted &= to_mask(pc.greater(pc.second(by_arrow), 1)) | ("%S" not in date_format)
    return patched(by_arrow.cast(TEXT), ~trusted, _format_to_iso_by_pandas(text.filter(~trusted), date_format))


def _format_to_iso_by_pandas(text: pa.ChunkedArray, date_format: str) -> pa.ChunkedArray:
    distinct = text.unique().drop_null()
    # pandas would read these words as the present moment, whatever the format.
    distinct = distinct.filter(~matches(distinct, "now|today"))
    try:
        parsed = pd.to_datetime(
            distinct.to_pandas(), format=date_format, errors="coerce", utc="%z" in date_format.lower()
        )
    except ValueError as error:
        raise UsageError(f"The date format {date_format!r} cannot be used: {error}") from None
    return pa.chunked_array([pa.array(parsed)]).cast(TEXT).take(pc.index_in(text, value_set=distinct))


def _from_epoch(text: pa.ChunkedArray, unit: str) -> pa.ChunkedArray:
    places = {"s": 6, "ms": 3}.get(unit, 0)
    # Seconds with 6 decimal places, viewed as a decimal with none, are microseconds. No float rounds them.
    exact = numbers.from_text(text, pa.decimal128(24, places), numbers.POINT)
    ticks = numbers.convert(exact.combine_chunks().view(pa.decimal128(24, 0)), pa.int64())
    if unit != "ns":
        ticks = only(ticks, to_mask(pc.less(pc.abs(ticks), _YEAR_10000_IN_MICROSECONDS)))
    return pa.chunked_array([ticks]).cast(pa.timestamp("ns" if unit == "ns" else "us", "UTC"))


def _patterns_to_iso(text: pa.ChunkedArray, positions: Mask) -> pa.ChunkedArray:
    """Rewrite the cells that match a common pattern as ISO text. `positions` are their places, for errors."""
    encoded = text.combine_chunks().dictionary_encode()
    distinct = pc.utf8_lower(pc.replace_substring_regex(encoded.dictionary, "[\u00a0\u202f]", " "))
    iso = pa.nulls(len(distinct), TEXT)
    for pattern in _DATE_PATTERNS:
        found = pc.extract_regex(distinct, f"^{_WEEKDAY}{pattern}{_TIME_OF_DAY}$")
        if found.null_count == len(found):
            continue
        fields = dict(zip((field.name for field in found.type), found.flatten(), strict=True))
        if pattern == _EITHER_ORDER and _month_is_first(fields, encoded.indices.to_numpy(), positions):
            fields["day"], fields["month"] = fields["month"], fields["day"]
        iso = pc.coalesce(iso, _fields_to_iso(fields))
    return iso.take(encoded.indices)


def _month_is_first(fields: dict[str, pa.Array], codes: Mask, positions: Mask) -> bool:
    """Return whether a column of dates such as `02/03/2024` has the month before the day.

    `13/03/2024` is a real date in only one order, so it decides for the whole column. `03/03/2024` is the same in both
    orders and `31/31/2024` is real in neither, so they show nothing.

    Args:
        fields: The groups that `_EITHER_ORDER` matched in each distinct text.
        codes: For each cell, the position of its text among the distinct texts.
        positions: For each cell, its place in the column.

    Raises:
        AmbiguousValue: The cells show both orders, or the order matters and no cell shows it.
    """
    first, second, year = (fields[name].cast(pa.int64()).fill_null(0).to_numpy() for name in ("day", "month", "year"))

    def is_real_date(day: Mask, month: Mask) -> Mask:
        start = ((year - 1970) * 12 + month - 1).astype("M8[M]")
        days = ((start + np.timedelta64(1, "M")).astype("M8[D]") - start.astype("M8[D]")).astype(int)
        return np.asarray((month >= 1) & (month <= 12) & (day >= 1) & (day <= days))

    valid_as_day_first, valid_as_month_first = is_real_date(first, second), is_real_date(second, first)
    only_day_first, only_month_first = (
        valid_as_day_first & ~valid_as_month_first,
        valid_as_month_first & ~valid_as_day_first,
    )
    ambiguous = valid_as_day_first & valid_as_month_first & (first != second)
    option = 'date_format="%d/%m/%Y" or "%m/%d/%Y", with the time if it has one'
    if only_day_first.any() and only_month_first.any():
        first_conflict = max(only_day_first[codes].argmax(), only_month_first[codes].argmax())
        raise AmbiguousValue(
            "other dates have day and month in the opposite order", option, int(positions[first_conflict])
        )
    if ambiguous.any() and not (only_day_first.any() or only_month_first.any()):
        raise AmbiguousValue("the day or the month may come first", option, int(positions[ambiguous[codes].argmax()]))
    return bool(only_month_first.any())


def _fields_to_iso(fields: dict[str, pa.Array]) -> pa.Array:
    """Join the groups that a pattern matched into ISO text. An unknown month or `13 pm` gives null."""

    def given(name: str, otherwise: str) -> pa.Array:
        return pc.if_else(pc.equal(fields[name], ""), pa.scalar(otherwise, TEXT), fields[name])

    def two_digits(values: pa.Array) -> pa.Array:
        return pc.utf8_lpad(values.cast(TEXT), 2, "0")

    month = pa.array(_MONTH_WORDS.values()).take(pc.index_in(fields["month"], pa.array(_MONTH_WORDS, TEXT)))
    hour = given("hour", "0").cast(pa.int64()).fill_null(0).to_numpy()
    morning, afternoon = (to_mask(pc.starts_with(fields["half"], letter)) for letter in "ap")
    is_12_hour = morning | afternoon
    hour = pa.array(np.where(is_12_hour, hour % 12 + 12 * afternoon, hour), mask=is_12_hour & (hour > 12))
    zone = pc.replace_substring_regex(pc.replace_substring_regex(fields["zone"], "^(z|utc|gmt)$", "Z"), "utc|gmt", "")
    pieces = [fields["year"], "-", two_digits(month), "-", two_digits(fields["day"]), "T", two_digits(hour)]
    pieces += [given("minute", ":00"), given("second", ":00"), ".", given("fraction", "0"), zone]
    return formatting.join_text(*pieces)


def _from_iso(iso: pa.ChunkedArray, zone: str | None) -> pa.ChunkedArray:
    """Parse ISO text, with or without offsets, in microseconds unless some cell needs nanoseconds."""
    if (quick := quick_cast(iso, pa.timestamp("us", zone))) is not None:
        return quick
    zoned = matches(iso, _ZONED)
    unit = "ns" if matches(iso, r".*\.\d{6}0*[1-9].*").any() else "us"
    local = in_zone(_parse_iso(only(iso, ~zoned), pa.timestamp(unit)), zone)
    if not zoned.any():
        return local
    if zone is None:
        # A column without a zone can take times in UTC. Any other offset would be lost, so such cells become null.
        zoned &= matches(iso, ".*(Z|[+-]00(:?00)?)")
    return pc.coalesce(local, _parse_iso(only(iso, zoned), pa.timestamp(unit, "UTC")).cast(local.type))


def _parse_iso(iso: pa.ChunkedArray, type_: pa.DataType) -> pa.ChunkedArray:
    if (quick := quick_cast(iso, type_)) is not None:
        return quick
    parsed = pd.to_datetime(iso.to_pandas(), format="ISO8601", errors="coerce", utc=True)
    if type_.unit == "ns":
        # Nanoseconds in 64 bits reach only these years.
        parsed = parsed.where(parsed.dt.year.between(1678, 2261))
    return pa.chunked_array([pa.array(parsed)]).cast(type_)


def in_zone(times: pa.ChunkedArray, zone: str | None) -> pa.ChunkedArray:
    """Return the times in `zone`, taking times without a zone to be that zone's local time.

    A local time that the clocks skipped or repeated, as when daylight saving time begins or ends, becomes null.
    """
    if zone is None or times.type.tz:
        return times.cast(pa.timestamp(times.type.unit, zone))
    early, late = (pc.assume_timezone(times, zone, ambiguous=side, nonexistent=side) for side in ("earliest", "latest"))
    return only(early, to_mask(pc.equal(early, late)))


def infer(text: pa.ChunkedArray, formats: Sequence[str]) -> pa.ChunkedArray | None:
    """Return trimmed text as times if every cell is a time and none would lose its offset, or else None."""
    present = len(text) - text.null_count
    any_date = "|".join(re.sub(r"\?P<\w+>", "", pattern) for pattern in _DATE_PATTERNS)
    if not formats and matches(text, f"(?i){_WEEKDAY}({any_date}).*").sum() < present:
        return None
    times = from_text(text, None, formats)
    zoned = matches(text, r"(?i).*:\d\d(\.\d+)? *(z|utc|gmt|[+-]\d\d(:?\d\d)?)").sum()
    if times.null_count > text.null_count or 0 < zoned < present:
        return None
    return in_zone(times, "UTC") if zoned else times
