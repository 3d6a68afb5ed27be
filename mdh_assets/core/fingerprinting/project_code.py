"""Tells the project's own code from libraries, and follows names through it without importing anything."""

from __future__ import annotations

import ast
import importlib.util
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from mdh_assets.core.fingerprinting import modules
from mdh_assets.core.fingerprinting.modules import Definition, Import, Module
from mdh_assets.core.fingerprinting.syntax import Chain

_PRODUCT = Path(__file__).parents[2]
_MARKERS = ("pyproject.toml", ".git", "workspace.yaml")


class ProjectCode:
    """The code of the project that is now calling this package. Each file is read once, and later edits are unseen."""

    def __init__(self) -> None:
        self._folder, self._package = _caller()
        self._modules: dict[str, Module | None] = {}
        self._places: dict[str, list[Path]] = {}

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


class Reach:
    """Collects the definitions that some code uses, directly or through others, in any module of the project."""

    def __init__(self, project: ProjectCode) -> None:
        self._project = project
        self._seen: set[tuple[Module, Chain]] = set()
        self._waiting: list[tuple[Module, Chain]] = []
        self._definitions: set[Definition] = set()
        self._lines: set[str] = set()

    def add(self, module: Module, definitions: Iterable[Definition], without: Iterable[str] = ()) -> None:
        """Add definitions and what they use, apart from the names in `without`."""
        skipped = set(without)
        for definition in definitions:
            if definition in self._definitions:
                continue
            self._definitions.add(definition)
            for chain in definition.uses:
                for found in definition.imports:
                    self._follow(module, found, chain)
                if chain[0] not in skipped:
                    self._waiting.append((module, chain))

    def add_attribute(self, filename: str, chain: Chain) -> None:
        """Add what a chain of attributes names in the module of this file."""
        path = Path(filename)
        self._enter(path.parent if path.name == "__init__.py" else path.with_suffix(""), chain)

    def lines(self) -> list[str]:
        """Return one line for each definition and each import that is reached."""
        while self._waiting:
            if (wanted := self._waiting.pop()) not in self._seen:
                self._seen.add(wanted)
                self._look_up(*wanted)
        return sorted({*self._lines, *(definition.digest for definition in self._definitions)})

    def overridden(self, module: Module, namespace: Mapping[str, Any]) -> dict[str, Any]:
        """Return the module's constants that were given another value from outside, as `settings.LIMIT = 4` does."""
        names = {chain[0] for owner, chain in self._seen if owner is module and chain[0].isupper()}
        found = {}
        for name in names.intersection(namespace) - module.reassigned:
            match [definition.node for definition in module.scope.definitions.get(name, ())]:
                case [ast.Assign(value=ast.Constant(value=written)) | ast.AnnAssign(value=ast.Constant(value=written))]:
                    if type(namespace[name]) is not type(written) or namespace[name] == written:
                        continue
                    if not any(chain[-1] == name for one in self._definitions for chain in one.changes):
                        found[name] = namespace[name]
        return found

    def _look_up(self, module: Module, chain: Chain) -> None:
        name, scope = chain[0], module.scope
        definitions = scope.definitions.get(name, [])
        self.add(module, definitions)
        if len(definitions) > 1:
            self._lines.add(" then ".join(definition.digest for definition in definitions))
        for found in scope.imports.get(name) or ([] if definitions else scope.imports.get("*", [])):
            self._follow(module, found, chain)

    def _follow(self, module: Module, found: Import, chain: Chain) -> None:
        if found.name not in (chain[0], "*"):
            return
        target = (*found.target, *(chain if found.name == "*" else chain[1:]))
        if found.name != "*":
            self._lines.add(f"{found.name} is {'.'.join(found.target)}")
        if not found.level:
            for place in self._project.places(target[0]):
                self._enter(place, target[1:])
        elif module.path and found.level <= len(module.path.parents):
            self._enter(module.path.parents[found.level - 1], target)

    def _enter(self, place: Path, chain: Chain) -> None:
        """Follow a chain from a module or a package. A module that is used as a whole counts with all its names."""
        for filename in (f"{place}{os.sep}__init__.py", f"{place}.py"):
            if self._project.owns(filename) and (module := self._project.module(filename)):
                chains = [chain] if chain else [(name,) for name in (*module.scope.definitions, *module.scope.imports)]
                self._waiting += [(module, wanted) for wanted in chains]
                break
        if chain and os.path.isdir(place):  # noqa: PTH112
            self._enter(place / chain[0], chain[1:])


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
