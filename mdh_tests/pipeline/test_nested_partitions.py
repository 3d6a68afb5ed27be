"""Days of JSON whose nested values differ in shape."""

import json
from contextlib import suppress
from pathlib import Path

import dagster as dg
import pandas as pd
import pandera.pandas as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mdh_assets as mdh
from mdh_assets.sources import json_records
from mdh_tests.support import cells

ITEM = {"a": 1, "z": None}


def deliver(*values, **options):
    days = dg.StaticPartitionsDefinition(["0", "1", "2"])
    pipeline = mdh.Pipeline("t", source=mdh.File("{partition}.json"), partitions=days, **{"schema": None} | options)
    for day, value in enumerate(values):
        Path(f"{day}.json").write_text(json.dumps([{"id": day, "v": value}]))
        pipeline.run(partition=str(day))


@pytest.mark.parametrize(
    ("days", "joined"),
    [
        ([{"items": [ITEM] * 3, "q": None}, {"items": [ITEM], "q": "s"}], None),
        ([[None] * 3, [1], []], None),
        ([[{"a": 1, "b": 2}], [{"b": 1, "a": 2}]], None),
        ([[{"a": 1}] * 3, [{"b": [2]}]], [[{"a": 1, "b": None}] * 3, [{"a": None, "b": [2]}]]),
        ([[{"a": 1}] * 3, [ITEM], [{"a": 1, "z": "x"}]], [[ITEM] * 3, [ITEM], [{"a": 1, "z": "x"}]]),
        ([[{"price": 1.5}], [{"price": 2}]], None),
        ([{}, {"k": 1}, {}], [None, {"k": 1}, None]),
    ],
)
def test_every_reader_gives_the_days_as_one_table(hub, cli, days, joined):
    deliver(*days)
    expected = joined or days
    assert cells(hub.read("t"))["v"] == hub.dataset("t").to_table()["v"].to_pylist() == expected
    assert cells(hub.sql("select v from t order by id"))["v"] == expected
    assert cells(hub.read("t", columns="v", filters=[("id", "=", 0)]))["v"] == expected[:1]
    cli("export", "t", "t.jsonl")
    assert [json.loads(line)["v"] for line in Path("t.jsonl").read_text().splitlines()] == expected
    cli("export", "t", "t.parquet")
    assert len(pd.read_parquet("t.parquet")) == len(hub.read("t/raw")) == len(days)
    assert hub.diff("t@0.1", "t").counts["added"] == len(days) - 1
    assert hub.verify().damage == []


def test_raw_days_that_disagree_read_as_text(hub):
    deliver([{"a": 1}], "gone", steps=[lambda df: df[["id"]]])
    assert hub.read("t/raw")["v"].tolist() == hub.sql('select v from "t/raw" order by id')["v"].tolist()
    assert hub.read("t/raw")["v"].tolist() == ['[{"a": 1}]', "gone"]


def test_a_day_of_empty_objects_meets_a_contract_of_dicts(hub):
    deliver({}, {"k": 1}, schema=pa.DataFrameSchema({"v": pa.Column(dict[str, int], nullable=True)}))
    assert cells(hub.read("t"))["v"] == [None, {"k": 1}]


VALUES = st.recursive(
    st.sampled_from([None, None, 1, 2.5, "x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner, min_size=1),
    max_leaves=6,
)


@given(st.lists(VALUES, min_size=2, max_size=4))
def test_json_is_typed_alike_in_any_batches(values):
    records = [{"v": value} for value in values]
    batches = [json_records.to_table([record], "a", ".") for record in records]
    joined = json_records.joined(batches, lambda: records, "a", ".")
    joined.validate(full=True)
    assert joined.to_pylist() == json_records.to_table(records, "a", ".").to_pylist()


@settings(max_examples=25)
@given(st.lists(VALUES, min_size=2, max_size=3))
def test_whatever_days_are_stored_can_be_read(tmp_path_factory, monkeypatch, days):
    monkeypatch.setenv("MDH_HOME", str(tmp_path_factory.mktemp("hub")))
    with suppress(mdh.Rejected):
        deliver(*days)
    hub = mdh.Hub()
    for version in map(hub.version, ("t/raw", "t/cleaned", "t")):
        hub.dataset(version).to_table().validate(full=True)
        assert hub.read(version)["id"].tolist() == list(range(version.rows))
