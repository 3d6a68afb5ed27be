"""A hub in format 0001 has no identity and no checksums, and may have schemas with another version's width."""

import os
import shutil
import tarfile
from pathlib import Path

import dagster as dg
import pyarrow as pa
import pytest

import mdh_assets as mdh
from mdh_tests.store.catalogs import lose
from mdh_tests.store.test_damage import flip, vectors
from mdh_tests.store.test_released_hubs import ARCHIVES
from mdh_tests.support import ratings


def unpack(name="0001.tar.gz", folder=".mdh"):
    with tarfile.open(ARCHIVES / name) as packed:
        packed.extractall(folder, filter="data")
    return mdh.Hub(folder)


def test_versions_recorded_with_another_width_are_repaired():
    hub = unpack("faulty/0001_fixed_widths.tar.gz")
    assert [hub.dataset(f"vectors@0.{n}").to_table() for n in (1, 2)] == [vectors(384), vectors(768)]
    assert hub.dataset("ids").schema.types == [pa.binary(16)]
    assert hub.read("blobs")["b"].tolist() == [b"abc"]
    assert list(map(len, hub.read("days")["v"])) == [2, 2, 3, 3]
    assert [damage.versions for damage in hub.verify().damage] == [["deep@0.1"]]

    def by_width(partition):
        return vectors(int(partition))

    days = mdh.Pipeline(
        "days", source=mdh.Function(by_width), schema=None, partitions=dg.StaticPartitionsDefinition(["2", "3"])
    )
    assert [hub.write("vectors", vectors(768)).label, days.run(partition="3").label] == ["0.2", "0.2"]


def test_without_their_store_the_versions_lose_only_their_fixed_width():
    unpack("faulty/0001_fixed_widths.tar.gz")
    mdh.Hub(store_url="elsewhere").names()
    assert mdh.Hub().dataset("vectors").to_table().to_pylist() == vectors(768).to_pylist()
    assert mdh.Hub().write("vectors", vectors(768)).label == "0.2"


def test_parts_without_a_checksum_are_checked_by_their_values():
    hub = unpack()
    expected, parts = hub.read("daily@0.1"), hub.files("daily@0.1")
    for position in range(4, 200, 7):
        shutil.rmtree(".mdh")
        hub = unpack()
        flip(parts[0], position)
        try:
            assert hub.read("daily@0.1").equals(expected)
        except mdh.Damaged:
            assert hub.verify().damage


def test_the_first_write_refuses_a_store_that_lacks_the_parts():
    unpack()
    with pytest.raises(mdh.UsageError, match="probably not this hub's"):
        mdh.Hub(store_url="laptop").write("t", ratings(1))
    assert not Path("laptop").exists()
    mdh.Hub().write("t", ratings(1))
    hub = lose(mdh.Hub())
    hub.recover(apply=True)
    assert (hub.names(), hub.verify().damage) == (["daily", "t", "types"], [])


def test_a_store_whose_catalog_was_lost_before_the_upgrade_is_refused(cli):
    hub = lose(unpack())
    with pytest.raises(mdh.Damaged, match="no journal to rebuild it from"):
        hub.write("daily", ratings(1))
    assert cli("recover", "--apply", status=1).count(".parquet") > 5


def test_the_catalog_from_before_the_upgrade_is_refused_once_it_is_out_of_date():
    hub = unpack()
    shutil.copy(".mdh/catalog.db", "before")
    hub.write("types", ratings(1))
    shutil.copy("before", ".mdh/catalog.db")
    with pytest.raises(mdh.Damaged, match="is ahead of the catalog"):
        mdh.Hub().read("types")
    assert mdh.Hub().recover(apply=True).recovered == ["types@1.0"]


def test_an_archive_that_cannot_be_written_is_read_as_it_is(monkeypatch):
    hub = unpack()
    before = Path(".mdh/catalog.db").read_bytes()
    # Root may write to anything, so the file's mode would not do.
    monkeypatch.setattr(os, "access", lambda _, mode: mode != os.W_OK)
    assert hub.read("daily")["rating"].tolist() == [1, 2, 4, 5]
    with pytest.raises(mdh.UsageError, match="read-only"):
        hub.tag("daily", "prod")
    assert Path(".mdh/catalog.db").read_bytes() == before
