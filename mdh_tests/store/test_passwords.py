"""No part of a password is shown, stored, or offered to a server that it is not for."""

from pathlib import Path

import dagster as dg
import pytest
import sqlalchemy as sa

import mdh_assets as mdh
from mdh_tests.support import from_frame, ratings

# None of these is ever connected to.
IN_DOUBT = [
    *(f"postgresql://ann:first@second{tail}@127.0.0.1/db" for tail in ("", "/x", "#x", "?x", "?x=y", "/x?y=z", ":1")),
    "postgresql://127.0.0.1:5432/db?password=first@second",
    "postgresql://ann@127.0.0.1:5432/db?password=first@second",
]
TAKERS = {
    "catalog": lambda url: mdh.Hub(catalog_url=url),
    "source": lambda url: mdh.Sql(url, "SELECT 1"),
    "io manager": lambda url: mdh.VersionedParquetIOManager(catalog_url=url),
}


@pytest.mark.parametrize("taker", TAKERS)
@pytest.mark.parametrize("url", IN_DOUBT)
def test_a_url_whose_password_has_no_clear_end_is_refused(url, taker):
    with pytest.raises(mdh.UsageError, match="%40") as caught:
        TAKERS[taker](url)
    assert "first" not in str(caught.value)
    assert "second" not in str(caught.value)


@pytest.mark.parametrize("taker", TAKERS)
@pytest.mark.parametrize("options", ["", "?application_name=a@b", "?sslpassword=second"])
@pytest.mark.parametrize("mark", ["/", "#", "?", ":", "%40"])
def test_any_other_password_is_hidden_whole(mark, options, taker):
    shown = repr(TAKERS[taker](f"postgresql://ann:first{mark}second@127.0.0.1/db{options}"))
    assert "ann:***@127.0.0.1/db" in shown
    assert "first" not in shown
    assert "second" not in shown


def test_the_catalogs_password_goes_only_to_the_catalog_that_the_environment_names(monkeypatch):
    monkeypatch.setenv("MDH_CATALOG_URL", "postgresql://ann@127.0.0.1/db")
    monkeypatch.setenv("MDH_CATALOG_PASSWORD", "p@ss")
    assert mdh.Hub().storage.catalog.url.password == "p@ss"
    assert mdh.Hub(catalog_url="postgresql://ann@127.0.0.1:1/other").storage.catalog.url.password is None


@pytest.mark.slow
@pytest.mark.parametrize("given", ["in the URL", "as an option", "in an EnvVar"])
def test_dagster_stores_no_password_of_the_io_manager(postgres_url, monkeypatch, given):
    url = sa.make_url(postgres_url)
    monkeypatch.setenv("CATALOG", postgres_url)
    catalog_url = {
        "in the URL": postgres_url,
        "as an option": f"{postgres_url.replace(f':{url.password}', '')}?password={url.password}",
        "in an EnvVar": dg.EnvVar("CATALOG"),
    }[given]
    manager = mdh.VersionedParquetIOManager(catalog_url=catalog_url)
    defs = mdh.definitions(from_frame(ratings(1)), io_manager=manager)
    Path("history").mkdir()
    with dg.DagsterInstance.local_temp("history", overrides={"telemetry": {"enabled": False}}) as instance:
        result = dg.materialize(defs.assets, resources=defs.resources, instance=instance)
        snapshot = dg.serialize_value(instance.get_job_snapshot(result.dagster_run.job_snapshot_id))
    assert manager.hub().version("ratings").rows == mdh.Hub(catalog_url=postgres_url).version("ratings").rows == 1
    assert "catalog_url" in snapshot
    assert url.password not in snapshot
    assert not any(url.password.encode() in file.read_bytes() for file in Path("history").rglob("*") if file.is_file())
