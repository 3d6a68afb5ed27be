"""Where a hub's catalog and parts are, from arguments, the environment or the nearest `.mdh` folder."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from mdh_assets.store.catalog import Catalog

if TYPE_CHECKING:
    from mdh_assets.store.parts.files import PartStore

FOLDER = ".mdh"


class Storage:
    """A hub's two halves: its `catalog`, and its store of `parts`."""

    def __init__(self, home: str | os.PathLike[str] | None, catalog_url: str | None, store_url: str | None) -> None:
        # A hub that is named in code must not be mixed with half of another that the environment names.
        settings = os.environ if home is None else {}
        self.home = Path(home or settings.get("MDH_HOME") or _nearest()).expanduser().absolute()
        self.catalog = Catalog(catalog_url or settings.get("MDH_CATALOG_URL") or self.home / "catalog.db")
        self._store_url = store_url or settings.get("MDH_STORE_URL") or str(self.home / "parts")

    @cached_property
    def parts(self) -> PartStore:
        from mdh_assets.store.parts.files import PartStore

        return PartStore(self._store_url, self.catalog)


def _nearest() -> Path:
    here = Path.cwd()
    return next((folder / FOLDER for folder in (here, *here.parents) if (folder / FOLDER).is_dir()), here / FOLDER)
