"""What is particular to a hub in a folder, and to one on Postgres and S3."""

import resource
import signal
from pathlib import Path

import boto3
import dagster as dg
import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import mdh_assets as mdh
from mdh_assets.automation import staleness
from mdh_assets.store.catalog import commit as catalog_commit
from mdh_tests.fixtures.postgres import execute
from mdh_tests.hub.maintenance.test_erasure import everything_stored
from mdh_tests.orchestration.test_dagster import materialize
from mdh_tests.support import Rating, free_port, ratings


def test_the_nearest_hub_is_found_from_a_subfolder(monkeypatch):
    monkeypatch.delenv("MDH_HOME")
    mdh.Hub().write("t", ratings(4))
    Path("notebooks").mkdir()
    monkeypatch.chdir("notebooks")
    assert mdh.Hub().version("t").rows == 1


def test_a_hub_can_be_moved_even_to_an_oddly_named_folder(hub):
    hub.write("t", ratings(4))
    moved = hub.storage.home.rename("a=b ?#%20")
    assert mdh.Hub(moved).read("t").equals(ratings(4))


def test_a_disk_that_fills_leaves_the_last_version_and_no_other(hub):
    hub.write("t", ratings(1))
    large = pd.DataFrame(np.random.default_rng(0).random((8000, 40))).rename(columns=str)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(mdh.Unavailable, match="No version was made"):
            hub.write("t", large)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert hub.read("t").equals(ratings(1))
    assert len(hub.storage.parts.paths()) == 1
    assert hub.read(hub.write("t", large)).equals(large)


def test_a_reader_with_read_only_credentials_reads_any_version(team_hub, hub, postgres_url):
    for rating in (1, 2):
        hub.write("t", ratings(rating))
    url = sa.make_url(postgres_url)
    role = f"reader_{url.database}"
    execute(
        postgres_url,
        f"CREATE ROLE {role} LOGIN PASSWORD 'reading'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}",
    )
    reader = mdh.Hub(catalog_url=url.set(username=role, password="reading").render_as_string(hide_password=False))
    assert reader.read("t@0.1").equals(ratings(1))
    assert (len(reader.log("t")), reader.verify().damage, reader.diff("t@0.1", "t").counts["added"]) == (2, [], 1)
    with pytest.raises(mdh.UsageError, match="permission denied.*credentials"):
        reader.write("t", ratings(3))


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_connection_that_drops_at_the_commit_commits_once(team_hub, hub, postgres_url, monkeypatch, moment):
    """The server ends the connection just before the commit, or just after it and before we have heard."""
    hub.write("t", ratings(1))
    dialect, dropped = sa.dialects.postgresql.psycopg2.dialect, []

    def commit(self, connection):
        cursor = connection.cursor()
        cursor.execute("SELECT count(*), pg_backend_pid() FROM versions")
        versions, pid = cursor.fetchone()
        if versions == 2 and not dropped:
            dropped.append(pid)
            if moment == "after":
                connection.commit()
            execute(postgres_url, f"SELECT pg_terminate_backend({pid}, 5000)")
            cursor.execute("SELECT 1")
        connection.commit()

    monkeypatch.setattr(
        dialect, "do_commit", lambda self, c: c.commit() if c.dbapi_connection.autocommit else commit(self, c)
    )
    assert hub.write("t", ratings(2)).label == "0.2"
    assert len(dropped) == 1
    assert [attempt.status for attempt in hub.attempts("t")] == ["published"] * 2
    assert (len(hub.log("t")), hub.verify().damage) == (2, [])


def test_a_rollback_is_tried_again_if_the_connection_drops(team_hub, hub, postgres_url, monkeypatch):
    for rating in (1, 2):
        hub.write("t", ratings(rating))
    tries, commit = [], catalog_commit.commit

    def dropping(db, *arguments):
        tries.append(db.scalar(sa.text("SELECT pg_backend_pid()")))
        if len(tries) == 1:
            execute(postgres_url, f"SELECT pg_terminate_backend({tries[0]}, 5000)")
        return commit(db, *arguments)

    monkeypatch.setattr(catalog_commit, "commit", dropping)
    assert (hub.rollback("t@0.1").label, len(tries)) == ("0.3", 2)


def test_a_catalog_that_is_down_says_so_without_its_password(cli, monkeypatch):
    monkeypatch.setenv("MDH_CATALOG_URL", f"postgresql://me:planted@127.0.0.1:{free_port()}/hub?password=planted")
    message = cli("ls", status=2)
    assert "Connection refused" in message
    assert "planted" not in message


def test_a_planted_password_and_token_are_stored_and_logged_nowhere(hub, postgres_url, monkeypatch, capfd):
    password, token = sa.make_url(postgres_url).password, "-".join(["planted", "token"])
    monkeypatch.setenv("API_TOKEN", token)
    sources = [
        mdh.Sql(postgres_url, "SELECT 1 AS id, 2 AS rating"),
        mdh.Sql(postgres_url, "SELECT * FROM absent"),
        mdh.Sql(postgres_url.replace(password, token), "SELECT 1"),
        mdh.Http(f"http://127.0.0.1:{free_port()}/rows?key=${{API_TOKEN}}", token_env="API_TOKEN", retries=0),
    ]
    pipelines = [mdh.Pipeline(f"p{n}", source=source, schema=Rating, retries=0) for n, source in enumerate(sources)]
    Path(".mdh/dagster").mkdir(parents=True)
    with dg.DagsterInstance.local_temp(".mdh/dagster", overrides={"telemetry": {"enabled": False}}) as instance:
        logs = str(instance.all_logs(materialize(*pipelines, instance=instance).run_id))
    assert [hub.attempts(pipeline.name)[0].status for pipeline in pipelines] == ["published", *["failed"] * 3]
    seen = logs + everything_stored(hub) + "".join(capfd.readouterr())
    assert "127.0.0.1" in logs
    assert password not in seen
    assert token not in seen


def test_file_reads_and_watches_s3(s3_url, hub):
    def upload(key, frame):
        boto3.client("s3").put_object(Bucket=s3_url.removeprefix("s3://"), Key=key, Body=frame.to_csv(index=False))

    pipeline = mdh.Pipeline("t", source=mdh.File(f"{s3_url}/in/*.csv"), schema=Rating)
    with pytest.raises(mdh.SourceError, match="no file s3://"):
        pipeline.run()
    for key in ("in/b.csv", "in/a.csv", "in/deeper/c.csv", "in/d.txt"):
        upload(key, ratings(ord(key[-5]) - 96))
    assert hub.read(pipeline.run())["rating"].tolist() == [1, 2]
    assert hub.write("one", mdh.File(f"{s3_url}/in/d.txt")).rows == 1
    assert not staleness.check(pipeline, hub.storage)[0].stale
    upload("in/e.csv", ratings(5))
    assert staleness.check(pipeline, hub.storage)[0].stale
    with pytest.raises(mdh.UsageError, match="takes no credentials"):
        mdh.Hub(store_url="s3://key:secret@bucket/hub").write("t2", ratings(1))
