"""Arrow's reading of large JSON Lines files, which must be Python's."""

import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mdh_assets as mdh
from mdh_assets.sources.files.json import documents
from mdh_assets.sources.files.json import lines as json_lines
from mdh_tests.support import cells, from_text, shared

USUAL = '{"id":1,"score":0.5,"text":"a","at":"2024-01-02","tags":[{"n":1.5}],"gap":null,"gaps":[null,null]}'
ODD = [
    *("null", "true", "7", "1.0", "1e5", "1e999", "-1E400", "NaN", "9007199254740993", "18446744073709551616"),
    *("0.1234567890123456789", "0.30000000000000004", " 0.10000000000000001", "1234567.1234567891e-5"),
    *('"x"', '"2024-01-02"', '"\\u00e9\\n"', '"\\udc00"', '"\\ud83d"', "[]", "[1]", "{}", '[{"n":1,"m":2}]', "[null]"),
    *('[{"n":0.1234567890123456789}]', '[{"n":9007199254740993}]', '[{"n":1,"n":2}]', "tru", '1,"id":2'),
]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(json_lines, "_FIRST_PIECE", 200)
    monkeypatch.setattr(json_lines, "_PIECE", 400)


def outcome(read):
    try:
        found = read()
    except mdh.SourceError:
        return None
    return found and (found.table.schema, repr(found.table.to_pylist()), found.numbers.tolist(), found.skipped)


def with_value(key, value):
    others = json.dumps({name: cell for name, cell in json.loads(USUAL).items() if name != key})
    return f'{others[:-1]},"{key}":{value}}}'


def assert_same(lines):
    data = pa.py_buffer("\n".join(lines).encode())
    slow = outcome(lambda: documents.read(data, None, True, "a", "."))
    assert outcome(lambda: json_lines.read(data, "a", ".")) == slow


@pytest.mark.parametrize("key", [*json.loads(USUAL), "new"])
def test_one_odd_value(key):
    for value in ODD:
        assert_same([*[USUAL] * 12, with_value(key, value), *[USUAL] * 12])


@settings(max_examples=30)
@given(st.lists(st.sampled_from([USUAL, USUAL + "\r", "", " ", "{}", '{"id":2}']), max_size=30))
def test_empty_lines_and_missing_keys(lines):
    assert_same([*[USUAL] * 6, *lines, USUAL])


@pytest.mark.parametrize("odd", [USUAL + USUAL, USUAL.replace(",", ",\n"), " " + USUAL])
def test_other_layouts_are_left_to_python(hub, odd):
    text = "\n".join([*[USUAL] * 9, odd, *[USUAL] * 9])
    assert from_text(text, file="a.jsonl").run().rows == text.count('"id"')


def test_arrow_reads_the_rest_of_a_regular_file(hub, monkeypatch):
    lines = next(shared("otto_clickstream").glob("*.jsonl")).read_text().splitlines()
    read, pieces = documents.read, []
    monkeypatch.setattr(documents, "read", lambda data, *rest: pieces.append(data) or read(data, *rest))
    found = cells(hub.read(from_text("\n".join(lines), file="a.jsonl").run()))
    assert (len(pieces), found["events"]) == (1, [json.loads(line)["events"] for line in lines])
