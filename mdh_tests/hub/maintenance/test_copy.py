"""A copy never loses what it has, and never passes damage on."""

import shutil
from pathlib import Path

import pytest

import mdh_assets as mdh
from mdh_assets.store.parts.files import PartStore
from mdh_tests.hub.maintenance.test_maintenance import AT_ONCE
from mdh_tests.store.test_damage import flip
from mdh_tests.support import overwrite, ratings


@pytest.mark.parametrize("goes_on", [False, True])
@pytest.mark.parametrize("later", ["write", "tag"])
def test_a_hub_that_was_put_back_does_not_overwrite_its_backup(hub, later, goes_on):
    hub.write("t", ratings(1))
    shutil.copytree(".mdh", "older")
    newest = hub.write("t", ratings(2)) if later == "write" else hub.tag("t", "prod")
    hub.copy(backup := mdh.Hub("backup"))
    older = mdh.Hub("older")
    for rating in (3, 4, 5) * goes_on:
        older.write("t", ratings(rating))
    with pytest.raises(mdh.UsageError, match="put back to an older state"):
        older.copy(backup)
    assert (backup.version("t"), backup.verify().damage) == (newest, [])


def test_a_restored_hub_goes_on_updating_its_backup(hub):
    hub.write("t", ratings(1))
    hub.copy(backup := mdh.Hub("backup"))
    backup.copy(restored := mdh.Hub("restored"))
    restored.write("t", ratings(2))
    assert restored.copy(backup).versions == 2


def test_copies_do_not_overlap(either_hub, hub, monkeypatch):
    laptop, copy_from = mdh.Hub("laptop"), PartStore.copy_from
    laptop.write("t", ratings(1))

    def meanwhile(*arguments):
        monkeypatch.setattr(PartStore, "copy_from", copy_from)
        damaged = copy_from(*arguments)
        laptop.write("t", ratings(2))
        for act in (lambda: laptop.copy(mdh.Hub()), lambda: mdh.Hub().gc(**AT_ONCE)):
            with pytest.raises(mdh.Unavailable, match="is under way"):
                act()
        return damaged

    monkeypatch.setattr(PartStore, "copy_from", meanwhile)
    laptop.copy(hub)
    assert hub.read("t").equals(ratings(1))
    laptop.copy(hub)
    assert hub.read("t").equals(ratings(2))


def test_a_copy_may_not_share_the_store(either_hub, hub):
    hub.write("t", ratings(1))
    with pytest.raises(mdh.UsageError, match="would share this hub's store"):
        hub.copy(mdh.Hub("twin", store_url=hub.storage.parts.place + "/"))
    assert not Path("twin").exists()


@pytest.mark.parametrize("harm", [flip, lambda part: overwrite(part, None)], ids=["changed", "lost"])
def test_a_damaged_part_is_reported_and_all_else_is_copied(either_hub, hub, cli, harm):
    first = hub.files(hub.write("t", ratings(1)))[0]
    hub.copy(backup := mdh.Hub("backup"))
    for part in (first, hub.files(hub.write("t", ratings(2)))[0]):
        harm(part)
    hub.write("t", ratings(3))
    assert "except 1 parts that are damaged or missing here" in cli("copy", "backup", status=1)
    assert [backup.read(f"t@0.{n}")["rating"][0] for n in (1, 3)] == [1, 3]
    assert [damage.versions for damage in backup.verify().damage] == [["t@0.2"]]


def test_a_part_that_gc_takes_during_a_copy_is_no_damage(hub, monkeypatch):
    hub.write("t", ratings(1))
    copy_from = PartStore.copy_from

    def after_gc(*arguments):
        hub.write("t", ratings(2))
        hub.gc(**AT_ONCE)
        return copy_from(*arguments)

    monkeypatch.setattr(PartStore, "copy_from", after_gc)
    hub.copy(backup := mdh.Hub("backup"))
    assert (backup.version("t").label, backup.verify().damage) == ("0.2", [])
