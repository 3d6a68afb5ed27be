"""A catalog and its store belong together."""

import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import mdh_assets as mdh
from mdh_assets.store.pairing import Pairing
from mdh_tests.hub.maintenance.test_maintenance import AT_ONCE
from mdh_tests.pipeline.test_partitions import ONE, TWO, deliver
from mdh_tests.store.catalogs import dump, lose, put_back
from mdh_tests.support import from_frame, overwrite, parts_on_disk, ratings

CHANGES = {
    "write": lambda hub: hub.write("d", ratings(5)),
    "run": lambda hub: from_frame(ratings(5)).run(hub),
    "dry run": lambda hub: from_frame(ratings(5)).dry_run(hub),
    "tag": lambda hub: hub.tag("d@0.1", "prod"),
    "rollback": lambda hub: hub.rollback("d@0.1"),
    "gc": lambda hub: hub.gc(**AT_ONCE),
    "erase": lambda hub: hub.erase("d", "id", 1),
}
READS = {
    "read": lambda hub: hub.read("d"),
    "dataset": lambda hub: hub.dataset("d"),
    "sql": lambda hub: hub.sql("select * from d"),
    "diff": lambda hub: hub.diff("d", "d"),
    "verify": lambda hub: hub.verify(),
    "copy": lambda hub: hub.copy(mdh.Hub("backup")),
}


def everything_is_refused(hub, acts, error, message):
    for act in acts.values():
        with pytest.raises(error, match=message):
            act(hub)


def test_a_shared_catalog_supplies_its_stores_address(team_hub, hub, monkeypatch):
    place = hub.files(hub.write("d", ratings(1)))[0].rpartition("/d/")[0]
    monkeypatch.delenv("MDH_STORE_URL")
    teammate = mdh.Hub()
    assert teammate.write("d", ratings(1)).label == "0.1"
    teammate.write("d", ratings(2))
    teammate.gc(**AT_ONCE)
    assert (teammate.storage.parts.place, len(parts_on_disk())) == (place, 1)
    assert hub.read("d").equals(ratings(2))
    assert not Path(".mdh").exists()


def test_another_store_is_refused_before_anything_is_written(either_hub, hub):
    for rating in (1, 2):
        hub.write("d", ratings(rating))
    mdh.Hub("other").write("d", ratings(1))
    before, catalog = dump(hub), hub.storage.catalog.url.render_as_string(hide_password=False)
    for store, message in (("empty", "does not hold this hub's store"), ("other/parts", "belongs to another catalog")):
        everything_is_refused(mdh.Hub(catalog_url=catalog, store_url=store), CHANGES | READS, mdh.UsageError, message)
    assert dump(hub) == before
    assert not Path("empty").exists()


def test_a_store_without_its_catalog_is_refused_and_names_that_catalog(either_hub, hub):
    hub.write("d", ratings(1))
    with pytest.raises(mdh.UsageError, match="belongs to another catalog") as refusal:
        mdh.Hub("laptop", store_url=hub.storage.parts.place).write("d", ratings(2))
    assert hub.storage.catalog.place in str(refusal.value)
    assert not Path("laptop").exists()


def test_a_copy_of_the_store_is_for_reading_until_it_is_adopted(hub, cli, monkeypatch):
    for rating in (1, 2):
        hub.write("d", ratings(rating))
    shutil.copytree(".mdh/parts", "moved")
    monkeypatch.setenv("MDH_STORE_URL", "moved")
    assert mdh.Hub().read("d").equals(ratings(2))
    everything_is_refused(mdh.Hub(), CHANGES, mdh.UsageError, "only a copy")
    part = next(Path("moved/d").iterdir())
    part.rename("aside")
    assert "lacks 1 of this hub's 2 parts" in cli("recover", "--apply", status=2)
    Path("aside").rename(part)
    assert "was given" in cli("recover", "--apply")
    monkeypatch.delenv("MDH_STORE_URL")
    assert hub.files(hub.write("d", ratings(3)))[0].startswith(str(Path("moved").absolute()))
    with pytest.raises(mdh.UsageError, match="only a copy"):
        mdh.Hub(store_url=".mdh/parts").write("d", ratings(4))


def test_a_store_that_machines_mount_at_two_paths(hub):
    mdh.Hub(store_url="mnt").write("d", ratings(1))
    Path("mnt").rename("net")
    assert mdh.Hub(store_url="net").recover(apply=True).action == "adopt"
    mdh.Hub(store_url="net").write("d", ratings(2))
    Path("net").rename("mnt")
    assert mdh.Hub().write("d", ratings(3)).label == "0.3"


def test_an_emptied_store_can_be_adopted_and_refilled(hub):
    hub.write("d", ratings(1))
    shutil.rmtree(".mdh/parts")
    with pytest.raises(mdh.UsageError, match="If it was emptied"):
        hub.write("d", ratings(1))
    assert hub.recover(apply=True).missing_parts == 1
    assert hub.read(hub.write("d", ratings(1))).equals(ratings(1))


def fill(hub):
    """A history with an entry of every kind after its last checkpoint."""
    hub.write("d", pd.DataFrame({"id": [1, 9], "kind": pd.Categorical(["b", "a"], ["b", "a"], ordered=True)}))
    hub.erase("d", "id", 9)
    hub.write("d", ratings(2), key="id")
    deliver(ONE, ratings(1))
    deliver(TWO, ratings(2))
    deliver(ONE, ratings(3))
    hub.rollback("t@0.2")
    hub.tag("t@0.1", "prod")
    hub.read("t@0.3", columns=["id"], used_by="churn:1")
    from_frame(ratings(1, 9), gates=[mdh.max_rejected(1)]).run()
    with pytest.raises(mdh.Rejected):
        from_frame(ratings(8)).run()
    mdh.Retrain("stars", on="t", action=lambda version: None, min_new_rows=1).run()


def history(hub):
    names = [f"{name}{stage}" for name in hub.names() for stage in ("", "/raw", "/cleaned")]
    versions = [version for name in names for version in hub.log(name)]
    rows = [(frame.to_json(), repr(frame.dtypes.tolist())) for frame in map(hub.read, versions)]
    more = [
        (hub.attempts(name), hub.rejects(name).to_json(), hub.impact(name), hub.retrains(name)) for name in hub.names()
    ]
    return versions, rows, more, hub.lineage("churn:1")


def test_a_lost_catalog_is_noticed_and_rebuilt_whole(either_hub, hub, cli):
    fill(hub)
    before = history(hub)
    hub = lose(hub)
    with pytest.raises(mdh.UsageError, match="`mdh recover` rebuilds it"):
        hub.write("d", ratings(5))
    assert "mdh recover" in cli("ls", status=2)
    assert "Nothing was changed" in cli("recover")
    cli("ls", status=2)
    assert "t@0.4" in cli("recover", "--apply", "--json")["recovered"]
    assert history(hub) == before
    assert (hub.verify().damage, hub.recover().action) == ([], "none")
    assert hub.write("d", pd.DataFrame({"id": [1, 9]})).rows == 1
    with pytest.raises(mdh.Rejected, match="rolled back"):
        deliver(ONE, ratings(3))


@pytest.mark.parametrize("change", ["write", "tag", "rollback", "gc", "erase"])
def test_a_catalog_that_was_put_back_is_refused_until_it_is_recovered(either_hub, hub, change):
    for rating in (1, 2):
        hub.write("d", ratings(rating, rating))
    older = dump(hub)
    CHANGES[change](hub)
    expected, files = hub.log("d"), parts_on_disk()
    put_back(hub, older)
    everything_is_refused(hub, CHANGES | READS, mdh.Damaged, "is ahead of the catalog")
    assert parts_on_disk() == files
    assert hub.recover(apply=True).action == "rebuild"
    assert (hub.log("d"), hub.verify().damage) == (expected, [])


def test_a_backups_catalog_put_into_the_hub_is_brought_up_to_date(hub):
    hub.write("d", ratings(1))
    hub.copy(mdh.Hub("backup"))
    hub.write("d", ratings(2))
    shutil.copytree("backup", ".mdh", dirs_exist_ok=True)
    everything_is_refused(hub, CHANGES | READS, mdh.UsageError, "belongs to another catalog")
    assert hub.recover(apply=True).recovered == ["d@0.2"]
    assert hub.write("d", ratings(3)).label == "0.3"


def put_the_store_back(backup):
    shutil.rmtree(".mdh/parts")
    shutil.copytree(f"{backup}/parts", ".mdh/parts")


@pytest.mark.parametrize("is_restored_hub", [False, True])
@pytest.mark.parametrize("change", ["write", "tag", "erase"])
def test_a_store_put_back_from_a_backup_keeps_the_newer_catalog(hub, change, is_restored_hub):
    first = mdh.Hub("backup") if is_restored_hub else hub
    first.write("d", ratings(1, 1))
    first.tag(first.write("d", ratings(2, 2)), "prod")
    first.copy(hub if is_restored_hub else mdh.Hub("backup"))
    CHANGES[change](hub)
    expected = hub.log("d")
    put_the_store_back("backup")
    assert hub.recover(apply=True).action == "adopt"
    assert (hub.log("d"), hub.recover().action) == (expected, "none")
    assert hub.write("d", ratings(4, 4)).label == f"0.{len(expected) + 1}"


def test_a_backup_keeps_its_rows_when_their_newer_files_are_lost(hub):
    hub.write("d", ratings(1, 2))
    hub.copy(mdh.Hub("backup"))
    hub.erase("d", "id", 1)
    put_the_store_back("backup")
    hub.recover(apply=True)
    with pytest.raises(mdh.UsageError, match="has rows of d@0.1 whose newer files are lost"):
        hub.copy(mdh.Hub("backup"))
    assert mdh.Hub("backup").read("d").equals(ratings(1, 2))


def test_a_catalog_older_than_the_backup_is_rebuilt_from_its_store(hub):
    hub.tag(hub.write("d", ratings(1)), "prod")
    hub.write("d", ratings(2))
    older = dump(hub)
    hub.tag("d@0.2", "prod")
    hub.copy(mdh.Hub("backup"))
    put_back(hub, older)
    put_the_store_back("backup")
    assert (hub.recover(apply=True).action, hub.version("d@prod").label) == ("rebuild", "0.2")


def test_recovery_does_not_take_a_backups_store_while_the_hub_has_its_own(hub):
    hub.write("d", ratings(1))
    hub.copy(mdh.Hub("backup"))
    with pytest.raises(mdh.UsageError, match="store is still at"):
        mdh.Hub(store_url="backup/parts").recover(apply=True)
    assert mdh.Hub("backup").verify().damage == []


def test_a_damaged_entry_can_be_given_up_as_the_message_says(hub):
    for rating in (1, 2):
        hub.write("d", ratings(rating))
    hub.tag("d", "prod")
    (last := max(Path(".mdh/parts/_journal/entries").iterdir())).write_bytes(b"cut")
    hub = lose(hub)
    with pytest.raises(mdh.Damaged, match="delete the files in _journal/entries from that number on"):
        hub.recover(apply=True)
    last.unlink()
    assert "d@0.2" in hub.recover(apply=True).recovered


def test_of_two_catalogs_on_one_store_the_second_to_write_is_refused(hub):
    first = mdh.Hub("first", store_url="store")
    first.write("d", ratings(1))
    shutil.copytree("first", "second")
    first.tag(first.write("d", ratings(2)), "prod")
    everything_is_refused(mdh.Hub("second"), CHANGES, mdh.Damaged, "is ahead of the catalog")


def test_recovery_never_drops_what_the_catalog_has(hub):
    hub.write("d", ratings(1))
    mdh.Hub("other").write("d", ratings(2))
    Path(".mdh/parts").rename("aside")
    with pytest.raises(mdh.UsageError, match="has d@0.1, which the store"):
        mdh.Hub(store_url="other/parts").recover(apply=True)
    Path("aside").rename(".mdh/parts")
    assert hub.read("d").equals(ratings(1))


@pytest.mark.parametrize("writes", [1, 70], ids=["entries", "checkpoint"])
def test_entries_that_a_writer_could_not_copy_are_copied_by_the_next(hub, monkeypatch, writes):
    hub.write("d", ratings(1))
    with monkeypatch.context() as patch:
        patch.setattr(Pairing, "flush", lambda _: None)
        for number in range(writes):
            hub.tag("d", f"tag{number}")
    expected = hub.write("d", ratings(2)), hub.version("d@0.1")
    hub = lose(hub)
    hub.recover(apply=True)
    assert tuple(hub.log("d")) == expected


def test_verify_finds_a_damaged_journal_and_gc_mends_it(hub):
    for rating in (1, 2):
        hub.write("d", ratings(rating))
    overwrite(min(Path(".mdh/parts/_journal/entries").iterdir()), b"damaged")
    assert ["writes the journal anew" in damage.fault for damage in hub.verify().damage] == [True]
    hub.gc(apply=True)
    assert hub.verify().damage == []


def test_gc_deletes_parts_that_the_catalog_does_not_know_and_nothing_else(hub):
    hub.write("d", ratings(1))
    orphan, other = Path(f".mdh/parts/d/{'0' * 32}.parquet"), Path(".mdh/parts/d/notes.parquet")
    for path in (orphan, other):
        path.write_bytes(b"rows")
    assert (hub.gc().freed_bytes, orphan.exists()) == (4, True)
    assert (hub.gc(apply=True).freed_bytes, orphan.exists(), other.exists()) == (4, False, True)


@pytest.mark.parametrize("settings", [{}, {"home": "."}, {"store_url": "data"}], ids=str)
def test_git_add_takes_no_rows_and_hides_nothing_else(settings):
    Path("train.py").touch()
    subprocess.run(["git", "init", "-q"], check=True)
    mdh.Hub(**settings).write("d", ratings(1))
    status = subprocess.run(["git", "status", "--porcelain", "-uall"], check=True, capture_output=True, text=True)
    assert {Path(word).name for word in status.stdout.split()} - {"??", ".gitignore"} == {"train.py"}
