"""The user_sessions example, on its samples, over HTTP and on real click events."""

import json

import pandas as pd
import pytest

import mdh_assets as mdh
from mdh_assets.examples import user_sessions
from mdh_assets.examples.user_sessions import DAYS, SAMPLES
from mdh_tests.fixtures.http_server import Answer, serving
from mdh_tests.support import shared

SECONDS, FIRST = "time_in_session_seconds", "is_first_event_in_session"


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def sample(day):
    return [json.loads(line) for line in (SAMPLES / f"{day}.jsonl").read_text().splitlines()]


def run(pipeline, *days):
    return [pipeline.run(partition=day) for day in days][-1]


def test_the_samples_are_what_the_generator_writes(tmp_path):
    user_sessions.write_sample(tmp_path / "again")
    written, kept = ({f.name: f.read_text() for f in folder.iterdir()} for folder in (tmp_path / "again", SAMPLES))
    assert written == kept
    assert sorted(kept) == [f"{day}.jsonl" for day in user_sessions.pipeline().partitions.get_partition_keys()]


def test_each_session_has_one_user_and_one_first_event_and_ends_at_midnight(hub):
    events = hub.read(run(user_sessions.pipeline(), *DAYS))
    assert len(events) == sum(len(sample(day)) - 2 for day in DAYS)
    assert events.duplicated(["session_id", "timestamp"]).any()
    sessions = events.groupby("session_id")
    assert set(sessions["user_id"].nunique()) == set(sessions[FIRST].sum()) == {1}
    assert events[SECONDS].tolist() == sessions["timestamp"].diff().dt.total_seconds().fillna(0).tolist()
    assert events["session_id"].str.startswith("app-").any()
    overnight = events[events["user_id"] == "u99"][1:4]
    assert overnight["timestamp"].dt.strftime("%H:%M").tolist() == ["23:55", "23:59", "00:02"]
    assert overnight[FIRST].tolist() == [True, False, True]


def test_bad_timestamps_are_rejected_with_their_lines(hub):
    run(user_sessions.pipeline(), DAYS[0])
    rejects = hub.rejects("user_sessions")
    assert rejects["timestamp"].tolist() == ["2026-01-01T25:61:00Z", "a moment ago"]
    assert rejects["_row"].tolist() == [21, 51]


def test_a_flaky_api_gives_the_same_rows_as_the_files(tmp_path):
    def paged(asked):
        day, start = asked.query["date"], int(asked.query.get("start", 0))
        following = f"?date={day}&start={start + 40}" if start + 40 < len(sample(day)) else None
        return {"events": sample(day)[start : start + 40], "next": following}

    with serving(paged, Answer(status=503), paged) as server:
        over_http = run(user_sessions.pipeline(server.url), *DAYS[:2])
    files = mdh.Hub(tmp_path / "files")
    from_files = [user_sessions.pipeline().run(files, partition=day) for day in DAYS[:2]][-1]
    assert over_http.digest == from_files.digest


def test_a_rejected_event_takes_no_sessions_first_place(hub):
    events = [
        {"user_id": 7, "timestamp": f"2026-01-01T10:{minute:02}:00Z", "event_type": "view", "item_id": None}
        for minute in range(30)
    ]
    events[0]["event_type"] = "hover"
    with serving({"events": events}) as server:
        published = hub.read(run(user_sessions.pipeline(server.url), DAYS[0]))
    assert published[FIRST].tolist() == [True] + [False] * 28


def test_real_click_events_fall_into_their_known_sessions(hub):
    def one_row_an_event(df):
        df = df.explode("events")
        events = pd.DataFrame(df["events"].tolist(), index=df.index)
        return pd.DataFrame(
            {
                "user_id": df["session"],
                "timestamp": pd.to_datetime(events["ts"], unit="ms", utc=True),
                "event_type": events["type"].map({"clicks": "click", "carts": "add_to_cart", "orders": "purchase"}),
                "item_id": events["aid"],
            }
        )

    source = mdh.File(shared("otto_clickstream/train.jsonl"))
    chain = [one_row_an_event, *user_sessions.pipeline().steps]
    events = hub.read(mdh.Pipeline("otto", source=source, steps=chain, schema=user_sessions.Event).run())
    assert (len(events), events["user_id"].nunique()) == (862, 20)
    assert events["session_id"].nunique() == events[FIRST].sum() == 144
