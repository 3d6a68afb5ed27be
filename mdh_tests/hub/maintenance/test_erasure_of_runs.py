"""Runs that overlap an erasure, above all the first runs of derived datasets."""

from contextlib import suppress

import dagster as dg
import pandas as pd
import pytest

import mdh_assets as mdh
from mdh_assets.hub.maintenance.erasure import erase
from mdh_tests.hub.maintenance.test_erasure import MARKER, everything_stored
from mdh_tests.orchestration.test_dagster import materialize

pytestmark = pytest.mark.usefixtures("either_hub")


@pytest.fixture(autouse=True)
def people(hub):
    hub.write("people", pd.DataFrame({"id": [1, 2], "note": [MARKER, "fine"]}))


def derived(name="copy", fn=lambda rows: rows, of="people", **options):
    return mdh.Pipeline(name, source=mdh.Function(fn, inputs={"rows": of}), schema=None, **options)


def erasing(rows):
    mdh.Hub().erase("people", "id", 1)
    return rows


@pytest.mark.parametrize("of", ["people", "people@0.1", "middle"])
def test_a_first_run_that_has_read_the_rows_stores_nothing(hub, of):
    hub.write("people", pd.DataFrame({"id": [1, 2, 3], "note": [MARKER, "fine", "new"]}))
    derived("middle").run()
    with pytest.raises(mdh.Unavailable, match="erased while this run"):
        derived(fn=erasing, of=of).run()
    assert MARKER not in everything_stored(hub)
    assert 1 not in hub.read(derived(of=of).run())["id"].tolist()


def test_an_overtaken_run_keeps_no_error_that_quotes_the_rows(hub):
    def quotes(rows):
        raise ValueError(erasing(rows)["note"][0])

    with pytest.raises(mdh.StepError):
        derived(fn=quotes).run()
    assert MARKER not in everything_stored(hub)


@pytest.mark.parametrize(
    "options", [{"steps": [lambda df: 1 / 0]}, {"gates": [mdh.min_rows(9)]}, {"fn": lambda rows: int(rows["note"][0])}]
)
def test_a_first_run_that_failed_is_cleared(hub, options):
    with pytest.raises(mdh.MdhError):
        derived(**options).run()
    assert hub.erase("people", "id", 1).not_cleared == []
    assert MARKER not in everything_stored(hub)


def test_a_derived_run_waits_for_an_unfinished_erasure(hub, monkeypatch):
    with monkeypatch.context() as patch, suppress(ZeroDivisionError):
        patch.setattr(erase, "plan_of", lambda *_: 1 / 0)
        hub.erase("people", "id", 1)
    with pytest.raises(mdh.Unavailable, match="erasure in people is unfinished"):
        derived().run()
    hub.erase("people", "id", 1)
    assert derived().run().rows == 1
    assert MARKER not in everything_stored(hub)


def test_an_asset_that_loaded_the_rows_before_an_erasure_stores_nothing(hub):
    @dg.asset(io_manager_key="mdh_io_manager")
    def renamed(people):
        return erasing(people).rename(columns={"id": "who"})

    source = dg.AssetSpec("people").with_io_manager_key("mdh_io_manager")
    assert not materialize(derived(), extra=[source, renamed], selection=[renamed]).success
    assert "erased while this run" in hub.attempts("renamed")[0].error
    assert MARKER not in everything_stored(hub)
    assert materialize(derived(), extra=[source, renamed], selection=[renamed]).success
