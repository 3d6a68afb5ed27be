import csv

import numpy as np
import pyarrow as pa
import pytest

from mdh_assets.validation.schema_change import compare
from mdh_tests.support import shared


def as_raw(folder, start):
    with next(shared(folder).glob(f"{start}*")).open(encoding="utf-8-sig", newline="") as file:
        rows = [{name: cell or None for name, cell in row.items()} for row in csv.DictReader(file)]
    return pa.Table.from_pylist(rows[:5000])


def headers(*names):
    return pa.schema(dict.fromkeys(names, pa.string())).empty_table()


def test_order_and_layout_are_no_change():
    before = pa.table({"a": [1], "b": pa.array(["x"], pa.string()), "empty": [None]})
    change = compare(before, pa.table({"empty": [2.5], "b": pa.array(["y"], pa.large_string()), "a": [2]}))
    assert not change
    assert change.summary == "no change"


def test_each_kind_of_change_is_named_without_quoting_cells():
    before = pa.table({"id": [1], "user name": ["secret"], "gone": [True]})
    change = compare(before, pa.table({"id": ["1"], "userName": ["secret"], "fresh\n": [0.5]}))
    assert (change.added, change.removed) == (("fresh\n",), ("gone",))
    assert change.summary == (
        "probably renamed 'user name' to 'userName'; removed 'gone'; retyped 'id' from int64 to string; "
        "added 'fresh\\n'"
    )


def test_sp500_names_both_renames():
    v07, v08, v09 = (as_raw("sp500_history", name) for name in ("v07", "v08", "v09"))
    assert not compare(v07, v08)
    assert compare(v07, v09).renamed == (("Name", "Security"), ("Sector", "GICS Sector"))
    # In v08 the column headed Sector holds sub-industries.
    change = compare(v08, v09)
    assert change.renamed == (("Name", "Security"), ("Sector", "GICS Sub-Industry"))
    assert "(by its values; by name, 'GICS Sector')" in change.summary
    assert (len(change.added), change.removed) == (5, ())


@pytest.mark.parametrize("rows", [0, 5000])
def test_jhu_names_its_five_renames(rows):
    change = compare(as_raw("jhu_daily", "03-21")[:rows], as_raw("jhu_daily", "03-22")[:rows])
    assert dict(change.renamed) == {
        "Province/State": "Province_State",
        "Country/Region": "Country_Region",
        "Last Update": "Last_Update",
        "Latitude": "Lat",
        "Longitude": "Long_",
    }
    assert (change.added, change.removed) == (("FIPS", "Admin2", "Active", "Combined_Key"), ())


@pytest.mark.parametrize(
    ("old", "new", "paired"),
    [
        ("qty", "Quantity", True),
        ("price", "unit_price", True),
        ("feature_1", "feature_2", False),
        ("x1_2", "x12", False),
        ("min_price", "max_price", False),
        ("age", "average", False),
        ("%", "#", False),
    ],
)
def test_names_alone_must_be_close(old, new, paired):
    assert bool(compare(headers(old), headers(new)).renamed) == paired


def test_values_of_another_kind_overrule_a_like_name():
    assert not compare(pa.table({"count": ["1", "2"]}), pa.table({"country": ["FR", "DE"]})).renamed


def test_flags_are_followed_through_a_shuffle_and_a_new_type():
    random = np.random.default_rng(0)
    flags, order = random.integers(2, size=(2, 200)), random.permutation(200)
    before = pa.table({"id": range(200), "paid": flags[0], "sent": flags[1]})
    after = pa.table({"id": range(200), "x": flags[1].astype(str), "y": flags[0]}).take(order)
    change = compare(before, after)
    assert change.renamed == (("paid", "y"), ("sent", "x"))
    assert change.retyped == (("x", "int64", "string"),)


@pytest.mark.parametrize("rows", [30, 300, 5000])
def test_unrelated_columns_with_like_values_are_not_paired(rows):
    random = np.random.default_rng(rows)

    def table(names):
        columns = [
            random.integers(2, size=rows),
            random.random(rows) < 0.02,
            random.integers(1, 6, rows),
            random.integers(100, size=rows),
            random.normal(size=rows).round(1),
            random.permutation(rows),
            random.choice(["low", "medium", "high"], rows),
            np.datetime64("2026-01-01") + random.integers(30, size=rows),
            np.zeros(rows),
            pa.nulls(rows),
            [[number] for number in random.integers(3, size=rows)],
        ]
        return pa.table(columns, names=list(names))

    assert compare(table("abcdefghijk"), table("lmnopqrstuv")).renamed == ()


def test_a_long_summary_is_cut_short():
    assert compare(headers(), headers(*(f"c{n}" for n in range(500)))).summary.endswith("'c11' and 488 more")
