"""A file that a program still has open for writing is not read."""

import multiprocessing
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import mdh_assets as mdh
from mdh_assets.sources.files import locations, writers
from mdh_tests.orchestration.test_dagster import materialize
from mdh_tests.support import Rating

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows who has a file open")
EXPORTER = """
import sys
with open(sys.argv[1], "w") as file:
    print("id,rating\\n1,1", file=file, flush=True)
    print(flush=True)
    sys.stdin.read()
    print("2,2", file=file)
"""
DEFINITIONS = "import mdh_assets as mdh\nt = mdh.Pipeline('t', source=mdh.File('t.csv'), schema=None, retries=0)"


@pytest.fixture(autouse=True)
def short_wait(monkeypatch):
    monkeypatch.setattr(locations, "_WAIT_SECONDS", 0.02)


@pytest.fixture(params=["with a lease", "without a lease"])
def either_way(request, monkeypatch):
    """Linux gives no lease on another user's file."""
    if request.param == "without a lease":
        monkeypatch.setattr(writers, "_is_open_for_writing", lambda _: None)


@contextmanager
def exporting(path="t.csv"):
    with subprocess.Popen([sys.executable, "-c", EXPORTER, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        yield run


def rows(path="t.csv"):
    return mdh.File(path).read(mdh.ReadRequest()).table.num_rows


def test_no_way_in_reads_a_file_that_is_being_exported(hub, cli):
    Path("definitions.py").write_text(DEFINITIONS)
    pipeline = mdh.Pipeline("t", source=mdh.File("t.csv"), schema=Rating, retries=0)
    with exporting() as exporter:
        for read in (pipeline.run, pipeline.dry_run, lambda: hub.write("u", mdh.File("t.csv"))):
            with pytest.raises(mdh.Unavailable, match=f"t.csv is still open for writing in .*process {exporter.pid}"):
                read()
        for command in (["run"], ["run", "--dry-run"], ["put", "u", "t.csv"]):
            assert "still open for writing" in cli(*command, status=2)
        assert not materialize(pipeline).success
    assert hub.log("t") == hub.log("u") == []
    assert pipeline.run().rows == 2


def test_no_contract_is_suggested_from_a_file_that_is_being_exported(cli):
    cli("init", ".")
    with exporting():
        assert "still open for writing" in cli("add", "t.csv", status=2)


def test_a_writer_that_ends_soon_is_waited_for(either_way, monkeypatch):
    monkeypatch.setattr(locations, "_WAIT_SECONDS", 2)
    with exporting() as exporter:
        threading.Timer(0.05, exporter.stdin.close).start()
        assert rows() == 2


def test_a_writer_is_found_behind_a_glob_and_a_link_and_a_reader_is_no_obstacle(either_way):
    Path("a.csv").write_text("id,rating\n1,1\n")
    Path("b.csv").symlink_to("export.tmp")
    with exporting("export.tmp"), pytest.raises(mdh.Unavailable, match="b.csv"):
        rows("*.csv")
    with Path("a.csv").open():
        assert rows("*.csv") == 3


def test_a_file_that_this_program_has_not_closed_is_refused(either_way):
    with Path("t.csv").open("w") as file, pytest.raises(mdh.Unavailable, match="in this program"):
        file.write("id\n" + "12345\n" * 5000)
        rows()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_temporary_file_of_this_program_is_read(either_way):
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
        print("id\n1", file=file, flush=True)
        assert rows(file.name) == 1
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[30])
        worker.start()
        try:
            assert rows(file.name) == 1
        finally:
            worker.kill()
            worker.join()
        with exporting(file.name), pytest.raises(mdh.Unavailable):
            rows(file.name)


def test_a_writer_that_cannot_be_seen_counts_only_on_a_local_disk(monkeypatch):
    monkeypatch.setattr(writers, "_PROCESSES", "missing")
    with exporting():
        monkeypatch.setattr(writers, "_mounts", lambda: [("", "ext4")])
        with pytest.raises(mdh.Unavailable, match="in another program"):
            rows()
        monkeypatch.setattr(writers, "_mounts", lambda: [("", "ext4"), (str(Path.cwd()), "nfs4")])
        assert rows() == 1


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_other_systems_are_not_searched(monkeypatch, platform):
    with exporting(), monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        assert writers.find(["t.csv"]) is None
