"""A source of a user's own, written with the public names alone."""

import json
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg
import pandas as pd
import pyarrow as pa
import pytest

import mdh_assets as mdh
from mdh_tests.support import Rating, cells


class Notebook(mdh.Source):
    """Reads the rows that `save` wrote for a partition."""

    def __init__(self):
        self.requests = []

    def describe(self):
        return "the notebook"

    def read(self, request: mdh.ReadRequest) -> mdh.Extract:
        self.requests.append(request)
        token, page = self.probe(request), page_of(request.partition)
        if not page.exists():
            raise mdh.SourceError(f"The notebook has no {page}.")
        rows = pd.DataFrame(json.loads(page.read_text())["rows"])
        return mdh.Extract.from_rows(rows, kind="notebook", place=page.name, token=token)


class WatchedNotebook(Notebook):
    def probe(self, request):
        page = page_of(request.partition)
        return json.loads(page.read_text())["revision"] if page.exists() else None


def page_of(partition: mdh.Partition | None):
    return Path(f"{partition.key if partition else 'all'}.json")


def save(*ratings, revision="a", key=None):
    rows = [{"id": id_, "rating": rating} for id_, rating in enumerate(ratings, 1)]
    page_of(key and mdh.Partition(key)).write_text(json.dumps({"revision": revision, "rows": rows}))


def declare(source, partitions=None):
    Path("definitions.py").write_text(
        "import dagster as dg\n"
        "import mdh_assets as mdh\n"
        f"from {__name__} import Rating, {source}\n"
        f"ratings = mdh.Pipeline('ratings', source={source}(), schema=Rating, partitions={partitions})\n"
    )


def status(cli):
    return [(state["stale"], state["reason"]) for state in cli("status", "--json")]


def test_its_rows_are_published_with_their_origin(hub):
    save(5, 3)
    source = Notebook()
    mdh.Pipeline("ratings", source=source, schema=Rating).run()
    assert cells(hub.read("ratings")) == {"id": [1, 2], "rating": [5, 3]}
    [origin], [request] = hub.attempts("ratings")[0].origins, source.requests
    assert (origin.kind, origin.place, origin.rows) == ("notebook", "all.json", 2)
    assert (list(request.expected_columns), request.partition) == (["id", "rating"], None)


def test_its_error_reaches_the_caller():
    with pytest.raises(mdh.SourceError, match="The notebook has no all.json"):
        mdh.Pipeline("ratings", source=Notebook(), schema=Rating).run()


def test_its_parse_options_say_how_text_is_read(hub):
    class Survey(mdh.Source):
        parse_options = mdh.ParseOptions(match_headers=True, decimal=",", nulls=["n/a"])

        def describe(self):
            return "the survey"

        def read(self, request):
            rows = pa.table({"ID": ["1"], "Rating": ["4,0"], "remark": ["n/a"]})
            return mdh.Extract.from_rows(rows, kind="survey", place="spring")

    mdh.Pipeline("ratings", source=Survey(), schema=Rating).run()
    assert cells(hub.read("ratings")) == {"id": [1], "rating": [4], "remark": [None]}


def test_without_a_probe_it_is_always_stale(cli):
    declare("Notebook")
    save(5)
    cli("run")
    [(stale, _)] = status(cli)
    assert stale


def test_with_a_probe_it_is_stale_when_the_token_changes(cli):
    declare("WatchedNotebook")
    assert status(cli) == [(False, "there is nothing to read in the notebook")]
    save(5)
    assert status(cli) == [(True, "it has never run")]
    cli("run")
    assert status(cli) == [(False, "nothing has changed")]
    save(5, 4, revision="b")
    assert status(cli) == [(True, "the source has changed")]


def test_it_is_told_which_partition_to_read(hub):
    source = Notebook()
    daily = mdh.Pipeline("ratings", source=source, schema=Rating, partitions=dg.DailyPartitionsDefinition("2026-03-01"))
    for day, rating in [("2026-03-01", 5), ("2026-03-02", 3)]:
        save(rating, key=day)
        daily.run(partition=day)
    start, end = datetime(2026, 3, 1, tzinfo=UTC), datetime(2026, 3, 2, tzinfo=UTC)
    assert source.requests[0].partition == mdh.Partition("2026-03-01", start, end)
    assert cells(hub.read("ratings"))["rating"] == [5, 3]


def test_each_partition_is_probed_by_itself(cli):
    declare("WatchedNotebook", "dg.StaticPartitionsDefinition(['north', 'south'])")
    for key in ("north", "south"):
        save(5, key=key)
        cli("run", "--partition", key)
    save(4, revision="b", key="south")
    assert status(cli) == [(False, "nothing has changed"), (True, "the source has changed")]


def test_hub_write_takes_it_and_checks_its_rows(hub):
    save(5, 3)
    hub.write("ratings", Notebook(), schema=Rating)
    assert hub.attempts("ratings")[0].origins[0].place == "all.json"
    save(9)
    with pytest.raises(mdh.Rejected):
        hub.write("ratings", Notebook(), schema=Rating)
    assert cells(hub.read("ratings")) == {"id": [1, 2], "rating": [5, 3]}
