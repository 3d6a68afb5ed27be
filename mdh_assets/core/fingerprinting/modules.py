"""The index of one Python file: which statements give each name its value, and where each function stands."""

from __future__ import annotations

import ast
import builtins
import hashlib
import linecache
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from types import CodeType

from mdh_assets.core.fingerprinting import syntax
from mdh_assets.core.fingerprinting.syntax import Chain


@dataclass(frozen=True)
class Import:
    """One imported name. `level` counts the dots of a relative import.

    `import a.b` gives the name `a`, and `whole` then holds both parts.
    """

    name: str
    level: int
    target: Chain
    whole: Chain = ()

    def target_of(self, chain: Chain) -> Chain:
        """Return the full spelling of a chain that starts with this name."""
        return (*self.target, *(chain if self.name == "*" else chain[1:]))


@dataclass(frozen=True, eq=False)
class Definition:
    """A statement or a lambda. `conditions` are the heads of the `if`, `for` and `with` blocks that it stands in."""

    node: ast.AST
    conditions: tuple[ast.AST, ...] = ()

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(syntax.spelling([*self.conditions, self.node]).encode()).hexdigest()

    @cached_property
    def uses(self) -> set[Chain]:
        return syntax.uses(self.node).union(*map(syntax.uses, self.conditions))

    @cached_property
    def imports(self) -> list[Import]:
        return [found for node in ast.walk(self.node) for found in _imports(node)]

    @cached_property
    def changes(self) -> set[Chain]:
        return syntax.changed_by(ast.walk(self.node))

    @cached_property
    def attributes(self) -> set[str]:
        return {node.attr for node in ast.walk(self.node) if isinstance(node, ast.Attribute)}

    @cached_property
    def marked(self) -> set[Chain]:
        return syntax.marked_in(self.node)

    @cached_property
    def runs_a_given_query(self) -> bool:
        return syntax.runs_a_given_query(self.node)


class Scope:
    """The names of a module or a function, each with the statements that assign it or change it in place."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.definitions: dict[str, list[Definition]] = defaultdict(list)
        self.imports: dict[str, list[Import]] = defaultdict(list)
        decorated: list[tuple[Chain, Definition]] = []
        self.statements = list(_statements(body, ()))
        self.loops = [node for statement in body for node in syntax.in_scope(statement) if isinstance(node, ast.For)]
        for definition in self.statements:
            node = definition.node
            for found in _imports(node):
                self.imports[found.name].append(found)
            changed = {chain[0] for chain in syntax.changed_by(syntax.in_scope(node))}
            for name in syntax.bound_by(node) | changed:
                self.definitions[name].append(definition)
            for decorator in node.decorator_list if isinstance(node, syntax.Named) else ():
                if chain := syntax.chain_of(decorator.func if isinstance(decorator, ast.Call) else decorator):
                    decorated.append((chain, definition))
        for chain, definition in decorated:
            for name in self._registries(chain):
                self.definitions[name].append(definition)

    def imports_of(self, name: str) -> list[Import]:
        """Return the imports that a name may come from."""
        is_assigned = any(name in syntax.bound_by(found.node) for found in self.definitions.get(name, ()))
        return self.imports.get(name) or ([] if is_assigned else self.imports.get("*", []))

    def _registries(self, decorator: Chain) -> set[str]:
        """Return what a decorator adds its function to, as `@tidy.register` adds it to `tidy`."""
        if decorator[1:] == ("register",):
            return {decorator[0]}
        functions = [found for found in self.definitions.get(decorator[0], ()) if isinstance(found.node, syntax.Named)]
        return {chain[0] for found in functions for chain in found.changes if len(chain) == 1} & set(self.definitions)


class Module:
    """A parsed file, or a notebook's cell, which has no `path`."""

    def __init__(self, tree: ast.Module, path: Path | None) -> None:
        self.path, self.scope = path, Scope(tree.body)
        self.reassigned: set[str] = set()
        self.inner_imports: dict[str, list[Import]] = defaultdict(list)
        self.methods: list[tuple[str, syntax.Function]] = []
        self._functions: dict[tuple[int, str], list[Definition]] = defaultdict(list)
        self._classes: dict[str, list[Definition]] = defaultdict(list)
        self._enclosing: dict[ast.AST, tuple[syntax.Function, ...]] = {}
        self._scopes: dict[ast.AST, tuple[Scope, set[str]]] = {}
        waiting: list[tuple[ast.AST, str, tuple[syntax.Function, ...]]] = [(tree, "", ())]
        while waiting:
            node, prefix, enclosing = waiting.pop()
            for found in _imports(node) if enclosing else ():
                self.inner_imports[found.name].append(found)
            if isinstance(node, ast.Global):
                self.reassigned.update(node.names)
            elif isinstance(node, ast.ClassDef):
                self._classes[prefix + node.name].append(Definition(node))
                self.methods += [(member.name, member) for member in node.body if isinstance(member, ast.FunctionDef)]
                prefix = f"{prefix}{node.name}."
            elif isinstance(node, syntax.Function):
                name, first = getattr(node, "name", "<lambda>"), [*getattr(node, "decorator_list", ()), node][0]
                self._functions[first.lineno, name].append(Definition(node))
                self._enclosing[node] = enclosing
                prefix, enclosing = f"{prefix}{name}.<locals>.", (node, *enclosing)
            waiting += [(child, prefix, enclosing) for child in ast.iter_child_nodes(node)]

    def function(self, code: CodeType) -> Definition | None:
        """Return the source of a function. Lambdas that share a line are told apart by their columns."""
        found = self._functions.get((code.co_firstlineno, code.co_name), [])
        if len(found) > 1:
            spans = [
                ((line, column or 0), (last or line, end))
                for line, last, column, end in code.co_positions()
                if line and end
            ]
            found = [one for one in found if spans and all(_covers(one.node, *span) for span in spans)]
        return max(found, key=lambda one: getattr(one.node, "col_offset", 0), default=None)

    def classes(self, qualified_name: str) -> list[Definition]:
        return self._classes.get(qualified_name, [])

    def varies(self, function: Definition, name: str) -> bool:
        """Return whether a name can have had another value each time that a function was defined."""
        if any(name in self._scope_of(outer)[1] for outer in self._enclosing[function.node]):
            return True
        found = self.scope.definitions.get(name, [])
        if not found:
            # It is the variable of a comprehension, unless it is imported or built in.
            return name not in self.scope.imports and not hasattr(builtins, name)
        return len(found) > 1 or bool(found[0].conditions)

    def closure_variable(self, function: Definition, name: str) -> tuple[list[Definition], bool]:
        """Return the statements behind a closure's variable, and whether they are all that its value depends on."""
        scopes = [self._scope_of(outer) for outer in self._enclosing[function.node]]
        for outer, (scope, own) in zip(self._enclosing[function.node], scopes, strict=True):
            if name in own:
                found = scope.definitions.get(name, [])
                is_parameter = any(getattr(node, "arg", None) == name for node in ast.iter_child_nodes(outer.args))
                if is_parameter or len(found) != 1 or not isinstance(found[0].node, ast.Assign | ast.AnnAssign):
                    return found, False
                used = {chain[0] for chain in found[0].uses}
                return found, not any(used & {*names, *other.imports} for other, names in scopes)
        return [], False

    def _scope_of(self, function: syntax.Function) -> tuple[Scope, set[str]]:
        if function not in self._scopes:
            body = function.body if isinstance(function.body, list) else []
            self._scopes[function] = Scope(body), syntax.local_names(function)
        return self._scopes[function]


def load(filename: str) -> Module | None:
    """Return the index of a file or a notebook's cell, or None if its source cannot be had."""
    try:
        found = Path(filename).stat()
        return _load_file(Path(filename).absolute(), found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    except (OSError, ValueError):
        # Everything that `exec` runs is named "<string>", so lines that are kept under that name may be other code's.
        text = "" if filename == "<string>" else "".join(linecache.getlines(filename))
        return _parse(text, None) if text else None


@lru_cache(maxsize=1024)
def _load_file(path: Path, *stamp: int) -> Module | None:
    return _parse(path.read_bytes(), path)


def _parse(text: str | bytes, path: Path | None) -> Module | None:
    try:
        # Python has already warned about this code when it compiled it.
        with warnings.catch_warnings(action="ignore"):
            return Module(ast.parse(text), path)
    except (SyntaxError, ValueError):
        return None


def _covers(function: ast.AST, start: tuple[int, int], end: tuple[int, int]) -> bool:
    body = function.body if isinstance(function, ast.Lambda) else None
    return (
        body is not None
        and (body.lineno, body.col_offset) <= start
        and end <= (body.end_lineno or 0, body.end_col_offset or 0)
    )


def _statements(body: Sequence[ast.AST], conditions: tuple[ast.AST, ...]) -> Iterator[Definition]:
    """Yield each statement by itself, so that one which merely shares a block with it stays apart."""
    for node in body:
        children = list(ast.iter_child_nodes(node))
        blocks: list[ast.AST] = [c for c in children if isinstance(c, ast.stmt | ast.ExceptHandler | ast.match_case)]
        if isinstance(node, syntax.Named) or not blocks:
            yield Definition(node, conditions)
            continue
        heads = tuple(child for child in children if child not in blocks)
        yield from (Definition(head, (*conditions, *heads)) for head in heads)
        yield from _statements(blocks, (*conditions, *heads))


def _imports(node: ast.AST) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            target = tuple(alias.name.split("."))
            yield Import(alias.asname, 0, target) if alias.asname else Import(target[0], 0, target[:1], target)
    elif isinstance(node, ast.ImportFrom):
        module = node.module.split(".") if node.module else []
        for alias in node.names:
            target = (*module, alias.name) if alias.name != "*" else tuple(module)
            yield Import(alias.asname or alias.name, node.level, target)
