"""What is published can be read, and a damaged part never gives wrong rows."""

from datetime import date
from decimal import Decimal
from functools import reduce
from pathlib import Path

import dagster as dg
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mdh_assets as mdh
from mdh_assets.store.parts import files
from mdh_tests.support import overwrite, ratings, stored


def flip(part, position=None):
    data = bytearray(stored(part))
    data[len(data) // 2 if position is None else position] ^= 1
    overwrite(part, data)


def vectors(width):
    return pa.table({"v": pa.array([[0.5] * width] * 2, pa.list_(pa.float32(), width))})


def test_no_flipped_bit_goes_unnoticed(hub):
    version = hub.write("t", ratings(1, 2, 3))
    (part,) = hub.files(version)
    for position in range(0, len(stored(part)), 3):
        flip(part, position)
        with pytest.raises(mdh.Damaged, match="does not match its checksum"):
            hub.read(version)
        flip(part, position)


def test_a_partial_read_of_large_parts_checks_their_footers(hub, monkeypatch):
    monkeypatch.setattr(files, "_SMALL_READ_BYTES", 0)
    (part,) = hub.files(hub.write("t", pd.DataFrame({name: [1, 2] for name in "abcdef"})))
    assert hub.read("t", columns="a", filters=[("b", ">", 1)])["a"].tolist() == [2]
    flip(part, -30)
    for read in (hub.dataset, hub.files, lambda ref: hub.read(ref, columns="a"), lambda _: hub.sql("from t")):
        with pytest.raises(mdh.Damaged, match="does not match its checksum"):
            read("t")


def test_a_run_with_the_good_rows_heals_the_part_that_it_builds_on(either_hub, hub):
    rows = pd.DataFrame({"x": np.random.default_rng(0).random(100_000)})
    flip(hub.files(hub.write("t", rows[:90_000]))[0])
    assert [damage.versions for damage in hub.verify().damage] == [["t@0.1"]]
    assert hub.read(hub.write("t", rows)).equals(rows)
    assert hub.read("t@0.1").equals(rows[:90_000])
    assert hub.verify().damage == []


STRICT_THEN_OTHER = {
    "width": (vectors(384)["v"], vectors(768)["v"]),
    "any width": (vectors(2)["v"], pa.array([[1.0], []], pa.list_(pa.float32()))),
    "bytes": (pa.array([b"x" * 16], pa.binary(16)), pa.array([b"abc"])),
    "nested": tuple(pa.array([{"a": [b"x" * n]}], pa.struct({"a": pa.list_(pa.binary(n))})) for n in (1, 2)),
    "not null": (
        pa.array([{"a": 1}], pa.struct([pa.field("a", pa.int64(), nullable=False)])),
        pa.array([{"a": None}], pa.struct({"a": pa.int64()})),
    ),
    "decimal": tuple(pa.array([Decimal("1.5")], kind(5, 1)) for kind in (pa.decimal256, pa.decimal128)),
}


@pytest.mark.parametrize("columns", STRICT_THEN_OTHER.values(), ids=STRICT_THEN_OTHER)
def test_one_versions_fixed_width_does_not_bind_another(hub, columns):
    first, second = (pa.table({"v": column}) for column in columns)
    for name, table in (("t", first), ("t", second), ("u", second)):
        assert hub.dataset(hub.write(name, table)).to_table().equals(table)
    keys = dg.StaticPartitionsDefinition(["a", "b"])
    source = mdh.Function(lambda partition: first if partition == "a" else second)
    for key in "ab":
        mdh.Pipeline("p", source=source, schema=None, partitions=keys).run(partition=key)
    assert hub.dataset("p").to_table().to_pylist() == first.to_pylist() + second.to_pylist()
    assert hub.verify().damage == []


def test_the_same_values_without_their_fixed_width_are_no_new_version(hub):
    hub.write("t", vectors(3))
    assert hub.write("t", vectors(3).cast(pa.schema({"v": pa.large_list(pa.float32())}))).label == "0.1"


@pytest.mark.parametrize(
    "column",
    [
        pa.array([None, reduce(lambda value, _: [value], range(55), 1)]),
        pa.array([reduce(lambda value, _: {"a": value}, range(120), 1)]),
        pa.array([[], []], pa.list_(pa.float32(), 0)),
        pa.array([b""], pa.binary(0)),
        pa.array([Decimal(100)], pa.decimal128(5, -2)),
        pa.StructArray.from_arrays([pa.array([1]), pa.array([2])], ["a", "a"]),
        pa.array([0], pa.timestamp("us", "Mars/Olympus")),
        pa.array([0] * 10 + [(date.max - date(1970, 1, 1)).days + 1], pa.date32()),
    ],
    ids=["lists", "structs", "no width", "no bytes", "scale", "twin members", "zone", "year 10000"],
)
def test_a_column_that_could_not_be_read_back_is_refused(hub, column):
    with pytest.raises(mdh.UsageError, match="Column 'v' could not be read back"):
        hub.write("t", pa.table({"v": column}))
    assert (hub.log("t"), list(Path().rglob("*.parquet"))) == ([], [])
