"""The ready-made steps, against the plain pandas way of doing each."""

import hashlib
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mdh_assets as mdh
from mdh_assets import steps
from mdh_tests.support import cells, from_frame, ratings, shared

AWKWARD = "aZ é É ß İ \u212a Ⱥ Σ ǅ 字 😀 e\u0301 ﬁ \t\n\x00\x1c\x85\u00a0\u2003\u200b\u3000"
TEXTS = st.lists(
    st.none() | st.text(AWKWARD, max_size=8) | st.text(max_size=4) | st.just("Plain ASCII " * 20), max_size=12
)
START = pd.Timestamp("2026-03-01")
SECONDS, FIRST = "time_in_session_seconds", "is_first_event_in_session"
EVERY_STEP = {
    "dedupe": steps.dedupe("text"),
    "normalize_text": steps.normalize_text("text", collapse=True, form="NFKC"),
    "text_stats": steps.text_stats("text"),
    "sessionize": steps.sessionize("text"),
    "sample": steps.sample(2, key="text"),
    "split": steps.split(["text", "timestamp"]),
}


def events(users, minutes, **more):
    return pd.DataFrame({"user_id": users, "timestamp": START + pd.to_timedelta(minutes, unit="min"), **more})


def labelled():
    frame = events([1, 2, 3, 4], [9, 1, 5, 3], text=[" B ", "a", "a", None])
    return frame.set_axis(pd.Index([7, 7, 2, 0], dtype="uint32"))


def splits(values, dtype=None, **options):
    return cells(steps.split("k", **options)(pd.DataFrame({"k": pd.Series(values, dtype=dtype)})))["split"]


@pytest.mark.parametrize("name", EVERY_STEP)
def test_a_step_has_its_name_keeps_index_labels_and_leaves_its_input_alone(name):
    frame = labelled()
    result = EVERY_STEP[name](frame)
    assert EVERY_STEP[name].__name__ == name
    assert result.index.dtype == "uint32"
    assert result.index.tolist() == [frame.index[user - 1] for user in result["user_id"]]
    assert result["user_id"].is_monotonic_increasing
    pd.testing.assert_frame_equal(frame, labelled())


@pytest.mark.parametrize("name", EVERY_STEP)
def test_no_rows_give_the_same_columns_and_types_as_some(name):
    frame = labelled().dropna()
    pd.testing.assert_frame_equal(EVERY_STEP[name](frame[:0]), EVERY_STEP[name](frame)[:0])


@pytest.mark.parametrize("name", EVERY_STEP)
@pytest.mark.parametrize("null", [None, np.nan])
def test_a_column_of_nothing_but_nulls_is_no_error(name, null):
    result = EVERY_STEP[name](labelled().assign(text=null))
    assert len(result) == {"dedupe": 1, "sample": 0}.get(name, 4)
    assert result["text"].isna().all()


@pytest.mark.parametrize("name", EVERY_STEP)
def test_a_missing_column_is_named(name):
    with pytest.raises(mdh.UsageError, match="no column 'text'.\nDid you mean 'texts'"):
        EVERY_STEP[name](labelled().rename(columns={"text": "texts"}))


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: steps.dedupe(keep="all"), "keep is"),
        (lambda: steps.dedupe([]), "at least one"),
        (lambda: steps.normalize_text("text", form="nfc"), "form is"),
        (lambda: steps.sessionize(gap=30), "gap is"),
        (lambda: steps.sessionize(gap="a while"), "gap is"),
        (lambda: steps.sample(), "either n or share"),
        (lambda: steps.sample(0.1), "use share="),
        (lambda: steps.sample(share=10), "from 0 to 1"),
        (lambda: steps.split("id", test=20), "at most 1"),
        (lambda: steps.text_stats("user_id")(labelled()), "'user_id' holds int64, not text"),
        (lambda: steps.sessionize(time="text")(labelled()), "'text' holds .* not times"),
        (lambda: splits([[1], [2]]), "plain values"),
    ],
)
def test_a_wrong_argument_is_refused(declare, message):
    with pytest.raises(mdh.UsageError, match=message):
        declare()


def test_rejects_are_traced_through_steps_and_drops_are_counted(hub):
    chain = [steps.dedupe("rating"), steps.sample(share=1), steps.split("id")]
    from_frame(ratings(5, 5, 9, 3), steps=chain, gates=[mdh.max_rejected(1)]).run()
    assert hub.read("ratings")["id"].tolist() == [1, 4]
    assert hub.rejects("ratings")["_row"].tolist() == [3]


@given(
    st.lists(st.tuples(st.sampled_from([None, 1, 2]), st.sampled_from([None, "", "a"]))),
    st.sampled_from([None, "a", ["b", "a"]]),
    st.sampled_from(["first", "last", False]),
)
def test_dedupe_is_drop_duplicates(rows, columns, keep):
    frame = pd.DataFrame(rows, columns=["a", "b"])
    pd.testing.assert_frame_equal(steps.dedupe(columns, keep)(frame), frame.drop_duplicates(columns, keep=keep))


def test_dedupe_compares_nested_cells_by_their_contents():
    frame = pd.DataFrame({"a": [[1], {"x": 1, "y": 2}, np.array([1]), {"y": 2, "x": 1}, "[1]", [2]]})
    assert steps.dedupe()(frame).index.tolist() == [0, 1, 4, 5]


def test_dedupe_counts_a_named_index_as_part_of_the_row():
    assert steps.dedupe()(ratings(5, 5).set_index("id")).index.tolist() == [1, 2]


@given(TEXTS, st.booleans(), st.sampled_from(["nothing", "strip", "collapse"]), st.sampled_from([None, "NFC", "NFKD"]))
def test_normalize_text_does_what_string_methods_do(texts, lower, spaces, form):
    frame = pd.DataFrame({"text": ["cut off", *texts]}, dtype="str")[1:]
    expected = frame["text"].str.normalize(form) if form else frame["text"]
    if spaces != "nothing":
        expected = expected.str.strip() if spaces == "strip" else expected.map(collapsed, na_action="ignore")
    expected = expected.astype("str").str.lower() if lower else expected.astype("str")
    step = steps.normalize_text("text", lower, strip=spaces != "nothing", collapse=spaces == "collapse", form=form)
    pd.testing.assert_series_equal(step(frame)["text"], expected)


def collapsed(text):
    return " ".join(text.split())


def test_every_letter_is_lowered_as_pandas_lowers_it():
    letters = pd.Series([letter for letter in map(chr, range(sys.maxunicode)) if letter.lower() != letter])
    grows = letters.str.lower().str.encode("utf-8").str.len() - letters.str.encode("utf-8").str.len()
    # One letter that grows and one that shrinks leave the whole as long as it was.
    for some in (letters, letters[grows == 0], pd.Series(["Ⱥ", "ẞ"])):
        frame = pd.DataFrame({"text": [None, *("Among ASCII Letters " * 9 + some)]})
        assert steps.normalize_text("text")(frame)["text"].equals(frame["text"].str.lower())


@pytest.mark.parametrize("dtype", ["str", "string", object, "category", pd.ArrowDtype(pyarrow.string())])
def test_text_of_any_dtype_gives_the_same_values(dtype):
    frame = pd.DataFrame({"text": pd.Series([" Été Chaud ", None, ""], dtype=dtype)})
    result = cells(steps.text_stats("clean")(steps.normalize_text("text", into="clean")(frame)))
    assert result["text"] == [" Été Chaud ", None, ""]
    assert result["clean"] == ["été chaud", None, ""]
    assert (result["text_length"], result["word_count"]) == ([9, None, 0], [2, None, 0])


@given(TEXTS)
def test_text_stats_count_as_len_and_split_do(texts):
    result = cells(steps.text_stats("text")(pd.DataFrame({"text": texts}, dtype="str")))
    assert result["text_length"] == [None if text is None else len(text) for text in texts]
    assert result["word_count"] == [None if text is None else len(text.split()) for text in texts]


def test_real_queries_are_normalized_counted_and_deduped():
    queries = pd.read_csv(shared("banking77/train.csv"))
    many = pd.concat([pd.DataFrame({"text": queries["text"].tolist() * 4}), queries])
    result = steps.text_stats("text")(steps.normalize_text("text")(many))
    assert result["text"].equals(many["text"].str.strip().str.lower())
    assert result["word_count"].equals(many["text"].str.split().str.len())
    assert len(steps.dedupe("text")(result)) == 9_999


@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.sampled_from([0, 1, 30, 31, 61, 200, -(10**7)]), st.sampled_from("  xy")),
        min_size=1,
        max_size=30,
    ),
    st.sampled_from(["s", "ms", "us", "ns"]),
)
def test_sessions_are_those_of_sorting_and_grouping(rows, unit):
    users, minutes, names = map(list, zip(*rows, strict=True))
    frame = events(users, minutes, session_id=[name.strip() or None for name in names])
    frame["timestamp"] = frame["timestamp"].dt.as_unit(unit)
    ordered = frame.assign(name=names).sort_values(["user_id", "name", "timestamp"], kind="stable")
    pause = ordered.groupby(["user_id", "name"])["timestamp"].diff().dt.total_seconds()
    first = pause.isna() | ((pause > 1800) & ordered["session_id"].isna())
    began = ordered["timestamp"].where(first).ffill().dt.as_unit("ms").astype("int64").astype(str)
    ids = ordered["session_id"].astype("str").fillna(ordered["user_id"] + "@" + began)
    expected = frame.assign(**{"session_id": ids, SECONDS: pause.mask(first, 0), FIRST: first})
    pd.testing.assert_frame_equal(steps.sessionize()(frame), expected)


def test_a_session_ends_after_more_than_the_gap_and_tied_times_have_one_first_event():
    result = steps.sessionize()(events([1, 1, 2, 1, 1], [0, 0, 0, 30, 61]))
    assert result["session_id"].tolist() == [
        *["1@1772323200000"] * 2,
        "2@1772323200000",
        "1@1772323200000",
        "1@1772326860000",
    ]
    assert result[SECONDS].tolist() == [0, 0, 0, 1800, 0]
    assert result[FIRST].tolist() == [True, False, True, False, True]


def test_events_without_a_user_or_time_stay_but_join_no_session():
    frame = events([None, None, 7, 7, None], [0, 1, None, 2, 3], session_id=[None, None, None, None, 12])
    result = cells(steps.sessionize()(frame))
    assert result["session_id"] == [None, None, None, "7@1772323320000", "12"]
    assert result[SECONDS] == [None, None, None, 0, 0]
    assert result[FIRST] == [False, False, False, True, True]


def test_an_empty_session_id_is_a_missing_one():
    assert steps.sessionize()(events([1, 1], [0, 90], session_id=""))[FIRST].tolist() == [True, True]


def test_events_that_do_not_count_neither_start_nor_bridge_a_session():
    frame = events([1, 1, 1, 1], [0, 5, 25, 45], good=[False, True, False, True])
    assert steps.sessionize(where=lambda df: df["good"])(frame)[FIRST].tolist() == [False, True, False, True]


def test_a_change_of_the_clocks_is_no_pause():
    times = pd.to_datetime(["2026-03-29 00:55Z", "2026-03-29 01:05Z"]).tz_convert("Europe/Berlin")
    assert steps.sessionize()(pd.DataFrame({"user_id": 1, "timestamp": times}))[SECONDS].tolist() == [0, 600]


def test_a_sample_is_fixed_by_its_seed():
    frame = pd.DataFrame({"id": range(100)})
    assert steps.sample(4)(frame)["id"].tolist() == [3, 11, 20, 92]
    assert steps.sample(4, seed=1)(frame)["id"].tolist() != [3, 11, 20, 92]
    assert [len(step(frame)) for step in (steps.sample(share=0.25), steps.sample(0), steps.sample(500))] == [25, 0, 100]


def test_a_sample_by_key_keeps_whole_keys_as_data_grows_and_is_unrelated_to_the_split():
    frame = pd.DataFrame({"user": np.arange(6000) // 2})
    step = steps.sample(share=0.1, key="user")
    kept = step(frame)
    assert set(kept["user"].value_counts()) == {2}
    assert 500 < len(kept) < 700
    assert step(frame[:1000]).equals(kept.loc[:999])
    assert 0.7 < (steps.split("user")(kept)["split"] == "train").mean() < 0.9
    assert steps.sample(5, key="user")(frame)["user"].value_counts().tolist() == [2] * 5


def test_splits_never_change():
    def initials(values):
        return "".join({"train": "-", "validation": "v", "test": "T"}[name] for name in values)

    thirds = {"validation": 1 / 3, "test": 1 / 3}
    assert initials(splits(range(30))) == "-v-------v-vv------T--v------v"
    assert initials(splits(list("abcdeé字😀"), seed=7, **thirds)) == "vv-vT--T"
    assert initials(splits(pd.date_range(START, periods=12), **thirds)) == "vTT--Tv--TvT"
    assert initials(splits([date(2026, 3, day) for day in range(1, 13)], **thirds)) == "vv-TT-vv-vTv"
    assert initials(splits([n + 0.5 for n in range(12)], **thirds)) == "--T-vvvvvvvv"


@given(st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.text()), min_size=1), st.integers(0, 9))
def test_a_split_is_the_documented_hash_of_its_own_key_alone(keys, seed):
    def expected(number, text):
        draw = int(hashlib.sha256(f"split:{seed}:{number}\x1f{text}".encode()).hexdigest()[:16], 16) / 2**64
        return "test" if draw < 0.2 else "validation" if draw < 0.5 else "train"

    result = steps.split(["a", "b"], test=0.2, validation=0.3, seed=seed)(pd.DataFrame(keys, columns=["a", "b"]))
    assert result["split"].tolist() == [expected(*key) for key in keys]


@pytest.mark.parametrize("dtype", ["int8", "uint64", "Int32", "float32", "float64", "str", "category", object])
def test_a_split_does_not_depend_on_the_dtype(dtype):
    assert splits(pd.Series(range(100)).astype(dtype)) == splits(range(100))


def test_a_split_does_not_depend_on_scale_unit_or_zone():
    assert splits([Decimal(n) / 4 for n in range(100)]) == splits([n / 4 for n in range(100)])
    times = pd.date_range(START, periods=100, tz="UTC")
    assert splits(times.as_unit("s")) == splits(times.as_unit("ns").tz_convert("Asia/Tokyo"))


def test_a_null_key_has_no_split_and_moves_no_other_row():
    assert splits([*range(50), None]) == [*splits(range(50)), None]


def test_splits_have_their_shares_and_the_test_split_outlasts_a_new_validation_share():
    before, after = pd.Series(splits(range(20_000))), pd.Series(splits(range(20_000), validation=0.3))
    shares = before.value_counts(normalize=True).to_dict()
    assert shares == pytest.approx({"train": 0.8, "validation": 0.1, "test": 0.1}, abs=0.01)
    assert (before == "test").equals(after == "test")
