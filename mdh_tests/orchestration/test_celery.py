"""The Celery recipe of docs/guides/run-on-many-workers.md, on the services of deploy/ with Redis, Postgres and S3."""

import os
import re
import runpy
import shlex
import signal
import socket
from pathlib import Path

import pytest

import mdh_assets as mdh
from mdh_tests.fixtures import postgres
from mdh_tests.support import ROOT, background, eventually, free_port, program, shared
from mdh_tests.test_deploy import MARKER, deployed

pytestmark = pytest.mark.slow

DEFINITIONS = """
import itertools, os, pathlib, signal
import dagster as dg, pandas as pd, pandera.pandas as pa
import mdh_assets as mdh

class Purchase(pa.DataFrameModel):
    InvoiceNo: str
    StockCode: str
    Quantity: int
    InvoiceDate: pd.Timestamp
    UnitPrice: float
    CustomerID: int = pa.Field(nullable=True)

calls = itertools.count(1)

def stall_on_the_second_partition(df):
    if "STALLED" in os.environ and next(calls) == 2:
        pathlib.Path(os.environ["STALLED"]).write_text(str(df["InvoiceDate"].min().date()))
        signal.pause()
    return df

days = dg.DailyPartitionsDefinition(start_date="2010-12-01", end_date="2010-12-24")
source = mdh.File(os.environ["RETAIL"] + "/{partition}.csv")
retail = mdh.Pipeline("retail", source=source, steps=[stall_on_the_second_partition], schema=Purchase, partitions=days)
defs = mdh.definitions(retail)
"""
BACKFILL = "mutation($it: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $it) { __typename } }"


def recipe():
    section = (ROOT / "docs/guides/run-on-many-workers.md").read_text()
    return re.findall(r"```\w+\n(.*?)```", section, re.S)


@pytest.fixture
def redis():
    port = free_port()
    with background([program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""], "redis.log"):
        eventually(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)
        yield f"127.0.0.1:{port}"


def test_a_backfill_on_two_workers_equals_one_process_though_a_worker_is_killed(redis, s3_url, tmp_path, monkeypatch):
    exports, executor, config, worker = recipe()
    for name, value in re.findall(r"export (\w+)=(.*)", exports):
        monkeypatch.setenv(name, value.replace("redis:6379", redis))
    monkeypatch.setenv("RETAIL", str(shared("online_retail_daily")))
    days = sorted(path.stem for path in shared("online_retail_daily").glob("*.csv"))
    project, stalled = tmp_path / "project", tmp_path / "stalled"
    project.mkdir()
    (project / "definitions.py").write_text(DEFINITIONS + executor)
    (project / "dagster_celery_config.py").write_text(config)

    with deployed(MDH_PROJECT=str(project), MDH_STORE_URL=f"{s3_url}/hub") as stack:

        def start_worker(name, **settings):
            return stack.spawn(name, shlex.split(worker.replace("NAME", name)), like="code", **settings)

        def succeeded(count):
            statuses = stack.statuses()
            assert "FAILURE" not in statuses
            return statuses.count("SUCCESS") == count

        doomed = start_worker("doomed", STALLED=str(stalled))
        start_worker("steady")
        stack.up("code", "webserver")
        assets = [{"path": ["retail", stage]} for stage in ("raw", "cleaned", "validated")]
        launched = stack.ask(BACKFILL, it={"assetSelection": assets, "partitionNames": days})
        assert launched == {"__typename": "LaunchBackfillSuccess"}
        stack.start("daemon")

        Path("alone.py").write_text(DEFINITIONS)
        alone, retail = mdh.Hub(tmp_path / "alone"), runpy.run_path("alone.py")["retail"]
        for day in days:
            retail.run(alone, partition=day)

        interrupted = eventually(stalled.read_text, 300)
        os.killpg(doomed.pid, signal.SIGKILL)
        eventually(lambda: succeeded(19), 600)
        hub = stack.hub()
        assert set(days) - set(hub.partitions("retail")) == {interrupted}
        assert [attempt.status for attempt in hub.attempts("retail", partition=interrupted)] == ["killed"]
        assert hub.verify().damage == []

        start_worker("spare", LONGEST_STEP_SECONDS="1")
        eventually(lambda: succeeded(20), 300)
        assert (hub.version("retail").digest, hub.version("retail").rows) == (alone.version("retail").digest, 42_481)
        assert hub.read("retail").equals(alone.read("retail"))
        assert len(hub.log("retail")) == 20
        assert hub.verify().damage == []
        assert all(file.startswith(s3_url) for file in hub.files("retail"))

        started = "SELECT event FROM event_logs WHERE event LIKE '%in celery worker%'"
        events = "".join(event for (event,) in postgres.execute(stack.url("dagster"), started))
        assert {"doomed", "steady"} <= set(re.findall(r"celery@(\w+)", events))
        assert [place for place, text in stack.everything_written().items() if MARKER in text] == []
