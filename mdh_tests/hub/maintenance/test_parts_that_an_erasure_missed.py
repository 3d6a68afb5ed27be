"""A part that was lost during an erasure comes back from a backup with the person in it."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import mdh_assets as mdh


@pytest.fixture
def restore(hub):
    """Lose the only part of `t`, erase two people, and give a function that puts the part back from a backup."""
    part = Path(hub.files(hub.write("t", pd.DataFrame({"name": ["ann", "bob", "cy"]})))[0])
    hub.copy(mdh.Hub("backup"))
    part.unlink()
    for name in ("ann", "bob"):
        assert hub.erase("t", "name", name).unchecked == [str(part)]
    return lambda: shutil.copy(Path("backup/parts/t", part.name), part)


def assert_is_not_served(hub):
    for read in (hub.read, hub.dataset, hub.files):
        with pytest.raises(mdh.Damaged, match="may hold the person"):
            read("t")
    assert "may hold the person" in hub.verify().damage[0].fault


def test_an_updated_copy_does_not_serve_it(hub, restore):
    for _ in range(2):
        with pytest.raises(mdh.Damaged, match="may still hold the person"):
            hub.copy(mdh.Hub("backup"))
    assert_is_not_served(mdh.Hub("backup"))


def test_it_is_served_once_every_erasure_is_repeated(hub, restore):
    restore()
    for name in ("ann", "bob"):
        assert_is_not_served(hub)
        hub.erase("t", "name", name)
    hub.copy(backup := mdh.Hub("backup"))
    for each in (hub, backup):
        assert (each.read("t")["name"].tolist(), each.verify().damage) == (["cy"], [])
