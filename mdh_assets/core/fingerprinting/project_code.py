"""Tells the project's own code from libraries, and follows names through it without importing anything."""

from __future__ import annotations

import importlib.util
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from mdh_assets.core.fingerprinting import modules
from mdh_assets.core.fingerprinting.modules import Import, Module
from mdh_assets.core.fingerprinting.syntax import Chain

_PRODUCT = Path(__file__).parents[2]
_MARKERS = ("pyproject.toml", ".git", "workspace.yaml")
# A module that imports a part of itself would make a chain longer for ever.
_LONGEST_CHAIN = 20


class ProjectCode:
    """The code of the project that is now calling this package. Each file is read once, and later edits are unseen."""

    def __init__(self) -> None:
        self._folder, self._package = _caller()
        self._modules: dict[str, Module | None] = {}
        self._places: dict[str, list[Path]] = {}
        self._declaring = _declaring_files()
        self._imported: dict[Module, tuple[Module, ...]] = {}

    def owns(self, filename: str) -> bool:
        """Return whether a file is the project's. The package that declares a pipeline is, even once installed."""
        return not _is_library(filename) or bool(self._package and f"{filename}{os.sep}".startswith(self._package))

    def module(self, filename: str) -> Module | None:
        if filename not in self._modules:
            self._modules[filename] = modules.load(filename)
        return self._modules[filename]

    def relative(self, text: str) -> str:
        """Return the text with each path inside the project spelt as it would be wherever the project sits."""
        for folder, spelt in self._folders if os.sep in text else ():
            text = folder.sub(spelt, text)
        return text

    @cached_property
    def _folders(self) -> list[tuple[re.Pattern[str], str]]:
        folders = [self._folder, *self._folder.parents][:-1]
        marked = [n for n, folder in enumerate(folders) if any(os.path.lexists(folder / name) for name in _MARKERS)]
        packages = [n + 1 for n, folder in enumerate(folders) if os.path.lexists(folder / "__init__.py")]
        working = [n for n, folder in enumerate(folders) if folder == Path.cwd()]
        top = max(marked[:1] or [0, *packages, *working])
        return [
            (re.compile(rf"(?<![\w.>]){re.escape(spelling)}(?![\w.-])"), f"<folder {n}>")
            for n, folder in enumerate(folders[: top + 1])
            for spelling in dict.fromkeys([str(folder), str(folder.resolve())])
        ]

    def places(self, package: str) -> list[Path]:
        """Return where a top-level module of the project lies, without `.py`. A library lies nowhere."""
        if package not in self._places:
            found: list[str] = []
            with suppress(ImportError, ValueError, AttributeError):
                if package not in sys.stdlib_module_names and (spec := importlib.util.find_spec(package)):
                    found = list(spec.submodule_search_locations or [spec.origin or ""])
            # The examples lie inside this package, and count as a project.
            own = [place for place in found if place and (self.owns(place) or Path(place) == _PRODUCT)]
            self._places[package] = [Path(place.removesuffix(".py")) for place in own]
        return self._places[package]

    def imported_with(self, module: Module) -> tuple[Module, ...]:
        """Return a module, the modules that are declaring the pipeline, and all of the project that they import."""
        if module not in self._imported:
            found = dict.fromkeys([module, *filter(None, map(self.module, filter(self.owns, self._declaring)))])
            for one in (waiting := list(found)):
                for imported in (imported for same_name in one.scope.imports.values() for imported in same_name):
                    for other, _ in self.follow(one, imported, imported.whole or imported.target):
                        if other not in found:
                            found[other] = None
                            waiting.append(other)
            self._imported[module] = tuple(found)
        return self._imported[module]

    def resolve(self, module: Module, chain: Chain) -> list[tuple[Module, Chain]]:
        """Return a name as its own module spells it, and as each module that it is imported from does."""
        found = [(module, chain)] if chain else []
        for owner, spelt in found:
            for imported in (*owner.scope.imports_of(spelt[0]), *owner.inner_imports.get(spelt[0], ())):
                for other, rest in self.follow(owner, imported, imported.target_of(spelt)):
                    if rest and len(rest) <= _LONGEST_CHAIN and (other, rest) not in found:
                        found.append((other, rest))
        return found

    def follow(self, module: Module, imported: Import, target: Chain) -> Iterator[tuple[Module, Chain]]:
        """Yield each module along the target of an import, with the part of the target that is left there."""
        if not imported.level:
            for place in self.places(target[0]):
                yield from self.enter(place, target[1:])
        elif module.path and imported.level <= len(module.path.parents):
            yield from self.enter(module.path.parents[imported.level - 1], target)

    def enter(self, place: Path, chain: Chain) -> Iterator[tuple[Module, Chain]]:
        """Yield each module along a chain that starts at a module or a package, with what is left of the chain."""
        for filename in (f"{place}{os.sep}__init__.py", f"{place}.py"):
            if self.owns(filename) and (module := self.module(filename)):
                yield module, chain
                break
        if chain and os.path.isdir(place):  # noqa: PTH112
            yield from self.enter(place / chain[0], chain[1:])


@cache
def _is_library(filename: str) -> bool:
    path = Path(filename)
    if path.is_relative_to(_PRODUCT):
        return not path.is_relative_to(_PRODUCT / "examples")
    if filename.startswith("<frozen") or {"site-packages", "dist-packages"} & set(path.parts):
        return True
    return path.is_relative_to(_standard_library())


@cache
def _standard_library() -> str:
    return sysconfig.get_path("stdlib")


def _caller() -> tuple[Path, str | None]:
    """Return the folder of the code that has called this package, and the folder of that code's top package."""
    frame = inspect.currentframe()
    while frame and Path(name := frame.f_code.co_filename).is_relative_to(_PRODUCT) and _is_library(name):
        frame = frame.f_back
    package = str(frame.f_globals.get("__package__") or "") if frame else ""
    if frame is None or package.startswith("dagster") or not os.path.isfile(frame.f_code.co_filename):  # noqa: PTH113
        return Path.cwd(), None
    path = Path(os.path.abspath(frame.f_code.co_filename))  # noqa: PTH100
    top = path.parents[package.count(".")] if package and package.count(".") < len(path.parents) else path
    return path.parent, None if top == _PRODUCT else f"{top}{os.sep}"


def _declaring_files() -> list[str]:
    """Return the files of the code that has called this package, and of the modules that are being imported."""
    found, frame = list[str](), inspect.currentframe()
    while frame:
        name = frame.f_code.co_filename
        if frame.f_code.co_name == "<module>" or not (found or _is_library(name)):
            found.append(name)
        frame = frame.f_back
    return [os.path.abspath(name) for name in found if os.path.isfile(name)]  # noqa: PTH100, PTH113
