"""SIGKILL at random points, and many writers at once. KILLS=200 runs longer, and SEED=1 picks other points."""

import multiprocessing
import os
import random
import time
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mdh_assets as mdh
from mdh_tests.store.catalogs import lose
from mdh_tests.support import parts_on_disk

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("either_hub")]
KILLS = int(os.environ.get("KILLS", "18"))
RETENTION = {"keep": 4, "keep_for": timedelta(0), "grace": timedelta(0), "apply": True}
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    ["mdh_assets.pipeline.declaration", "mdh_assets.hub.maintenance.erasure.erase", "alembic.command", __name__]
)


def rows(number, size=30_000):
    ids = np.arange(size)
    return pd.DataFrame({"id": ids, "person": ids % 1000, "batch": np.where(ids > size * 0.6, number, 0)})


def pipeline(number):
    return mdh.Pipeline("t", source=mdh.Function(lambda: rows(number)), steps=[lambda df: df.assign(x=1)], schema=None)


def enter(settings, folder):
    os.environ.update(settings)
    os.chdir(folder)


def start(work, *arguments):
    process = processes.Process(target=work, args=[dict(os.environ), Path.cwd(), *arguments])
    process.start()
    return process


def victim(settings, folder, kind, number, ready):
    """Works until it is killed, and notes each version that it was told of."""
    enter(settings, folder)
    hub = mdh.Hub()
    hub.names()
    ready.set()
    for turn in range(1000):
        if kind == "erase":
            hub.erase("t", "person", number)
        else:
            version = pipeline(1000 * number + turn).run()
            with Path("acknowledged").open("a") as log:
                log.write(f"{version.label} {1000 * number + turn}\n")
        if kind == "gc":
            ready.set()
            hub.gc(**RETENTION)


def test_kills_lose_nothing_and_need_no_repair(hub):
    draw, erased = random.Random(os.environ.get("SEED", "0")), []
    Path("acknowledged").write_text(f"{pipeline(0).run().label} 0\n")
    began = time.monotonic()
    pipeline(1).run()
    usual = time.monotonic() - began
    for number in range(1, KILLS + 1):
        kind, ready = ("write", "gc", "erase")[number % 3], processes.Event()
        process = start(victim, kind, number, ready)
        assert ready.wait(60)
        if kind == "gc":
            ready.clear()
            assert ready.wait(60)
        time.sleep(draw.uniform(0, usual * {"write": 3, "gc": 0.5, "erase": 5}[kind]))
        process.kill()
        process.join()
        assert process.exitcode == -9
        assert hub.verify().damage == []
        if kind == "erase":
            hub.erase("t", "person", number)
            erased.append(number)
        for label, batch in dict(map(str.split, Path("acknowledged").read_text().splitlines())).items():
            if not hub.version(f"t@{label}").expired_at:
                expected = rows(int(batch)).query("person not in @erased").assign(x=1).reset_index(drop=True)
                assert hub.read(f"t@{label}").equals(expected)
        assert pipeline(-number).run().rows == 30_000 - 30 * len(erased)
        if kind == "gc":
            hub.gc(**RETENTION)
    assert "killed" in {attempt.status for attempt in hub.attempts("t")}
    hub.gc(**RETENTION)
    assert len(parts_on_disk()) == hub.verify().parts
    history = hub.log("t")
    (hub := lose(hub)).recover(apply=True)
    assert (hub.log("t"), hub.verify().damage) == (history, [])


def writer(settings, folder, number, commits):
    enter(settings, folder)
    for batch in range(number * commits, (number + 1) * commits):
        version = mdh.Hub().write("t", rows(batch + 1, 10), message=str(batch))
        with Path(f"told-{number}").open("a") as log:
            log.write(f"{version.label} {version.digest} {batch}\n")


def test_eight_writers_beside_a_reader_and_gc(hub):
    commits, reads = 50, 0
    writers = [start(writer, number, commits) for number in range(8)]
    while any(process.is_alive() for process in writers):
        with suppress(mdh.NotFound):
            version = hub.version("t")
            assert hub.read(version).equals(rows(int(version.message) + 1, 10))
            reads += 1
            hub.gc(**RETENTION | {"keep": 50})
        time.sleep(0.2)
    assert [process.exitcode for process in writers] == [0] * 8
    told = Counter(line for file in Path().glob("told-*") for line in file.read_text().splitlines())
    history = hub.log("t")
    assert told == Counter(f"{version.label} {version.digest} {version.message}" for version in history)
    assert [version.label for version in history] == [f"0.{minor}" for minor in range(8 * commits, 0, -1)]
    assert reads > 0
    assert any(version.expired_at for version in history)
    assert hub.verify().damage == []
