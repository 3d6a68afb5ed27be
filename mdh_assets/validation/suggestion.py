"""Suggestion of a first contract from a sample. It claims only what the next file is likely to meet too."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.records import Origin
from mdh_assets.parsing import times
from mdh_assets.parsing.coercer import Coercer
from mdh_assets.parsing.options import ParseOptions
from mdh_assets.steps.row_tracker import RowTracker
from mdh_assets.tables import arrow
from mdh_assets.tables.formatting import TEXT
from mdh_assets.tables.masks import matches, trimmed
from mdh_assets.validation.contract import Contract

Words = dict[str, list[str]]
"""Words that may mean null, by column."""

_NAMED_AS_ID = re.compile(r"(?i:(^|[ _-])(id|key|uuid|code|no|number|symbol))$|[a-z](ID|Id|No|Code)$")
_MOST_CATEGORIES = 10
_NULL_WORDS = r"(?i)na|n/a|#n/a|nan|null|none|\\N|-|\?|\."
# If a category is rarer than this, the sample has probably missed others, so no categories are suggested.
_RAREST_COUNT, _RAREST_SHARE = 10, 0.02


@dataclass(frozen=True)
class Suggested:
    """One column of a suggested contract.

    Attributes:
        name: The column's name.
        type: Its type as Python source code, such as `int`, or `None` to leave the type open.
        nullable: Whether the sample has a null in it.
        categories: Its values, if it is text with a few values that are all common.
    """

    name: str
    type: str
    nullable: bool
    categories: list[str] | None


def typed(raw: pa.Table, origins: Sequence[Origin], parse_options: ParseOptions) -> tuple[pa.Table, Words, Words]:
    """Return the typed sample, the words that were read as null, and the words that may mean null but were kept.

    `NA` is read as null if the rest of its column then parses, as numbers or times do. In a column of text it is kept,
    because there it may be Namibia.
    """

    def read_with(nulls: Words) -> pa.Table:
        # A JSON column may be text only because of words such as "NA", so it is marked to be parsed again.
        fields = [
            arrow.annotate(field, untyped="mixed") if field.name in nulls and not arrow.notes(field) else field
            for field in raw.schema
        ]
        table = arrow.with_fields(raw, fields)
        coercer = Coercer(Contract(), replace(parse_options, nulls=nulls or parse_options.nulls))
        return RowTracker.open(coercer, table, origins).cleaned().table

    table = read_with({})
    candidates = {} if parse_options.nulls else _null_words(table)
    without_candidates = read_with(candidates) if candidates else table
    nulls = {
        name: candidates.pop(name) for name in list(candidates) if not arrow.is_text(without_candidates[name].type)
    }
    if nulls:
        table = read_with(nulls) if candidates else without_candidates
    return table, nulls, candidates


def columns(typed: pa.Table) -> list[Suggested]:
    return [
        Suggested(
            name,
            kind := _type_source(name, values),
            bool(values.null_count),
            _categories(name, values) if kind == "str" else None,
        )
        for name, values in zip(typed.column_names, typed.columns, strict=True)
    ]


def _null_words(typed: pa.Table) -> Words:
    """Return the words in each text column that often mean null, such as R's `NA`."""
    texts = {field.name: trimmed(typed[field.name]) for field in typed.schema if arrow.is_text(field.type)}
    found = {name: sorted(text.filter(matches(text, _NULL_WORDS)).unique().to_pylist()) for name, text in texts.items()}
    return {name: words for name, words in found.items() if words}


def key(typed: pa.Table) -> str | None:
    """Return the first column that is named like an id and is unique in the sample, or None."""
    for name, values in zip(typed.column_names, typed.columns, strict=True):
        plain = arrow.is_text(values.type) or pa.types.is_integer(values.type)
        if plain and _NAMED_AS_ID.search(name) and pc.count_distinct(values).as_py() == len(values) > 1:
            return str(name)
    return None


def _type_source(name: str, values: pa.ChunkedArray) -> str:
    kinds, type_ = pa.types, values.type
    if kinds.is_floating(type_):
        # Ids in a column with nulls are often saved as 17850.0. Amounts that happen to be whole stay floats.
        return "int" if _NAMED_AS_ID.search(name) and pc.all(pc.equal(pc.floor(values), values)).as_py() else "float"
    if kinds.is_timestamp(type_):
        return repr(f"datetime64[us, {type_.tz}]" if type_.tz else "datetime64[us]")
    if arrow.is_text(type_) and values.null_count < len(values) and (moments := _as_times(values)) is not None:
        return _type_source(name, moments)
    known = {"int": kinds.is_signed_integer, "bool": kinds.is_boolean, "str": arrow.is_text, "list": arrow.is_list}
    return next((source for source, fits in known.items() if fits(type_)), "None")


def _as_times(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return the text as times if all of it is ISO 8601, which is how JSON holds times, or else None."""
    dated = r"\d{4}-\d\d-\d\d.*"
    if matches(text, dated).sum() + text.null_count < len(text):
        return None
    return times.infer(text.cast(TEXT), ())


def _categories(name: str, values: pa.ChunkedArray) -> list[str] | None:
    if _NAMED_AS_ID.search(name):
        return None
    counts = values.drop_null().value_counts()
    if not 2 <= len(counts) <= _MOST_CATEGORIES:
        return None
    rarest = pc.min(counts.field("counts")).as_py()
    return (
        sorted(counts.field("values").to_pylist())
        if rarest >= max(_RAREST_COUNT, _RAREST_SHARE * len(values))
        else None
    )
