"""What the statements that run on import change from afar: through a call, through an alias, or in another module."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from mdh_assets.core.fingerprinting import syntax
from mdh_assets.core.fingerprinting.modules import Definition, Module
from mdh_assets.core.fingerprinting.project_code import ProjectCode
from mdh_assets.core.fingerprinting.syntax import Chain

Variable = tuple[Module, str]
Statement = tuple[Module, Definition]
Argument = ast.expr | ast.keyword

# This stands for an attribute whose name is computed, so that any code may be using it.
ANY_ATTRIBUTE = "*"
_DEEPEST = 4
_MOST_KNOWN = 64
_known: dict[tuple[Module, ...], Effects] = {}

_VIEWS = ("get", "setdefault", "values", "items")
_PASSING_ON = ("enumerate", "zip", "reversed", "getattr", "vars")
_LOGGING = ("debug", "info", "warning", "error", "exception", "critical", "log")
_SETS_UP = re.compile(r"seed|config|register|^(set|add|load|fit|read_)")
_EXTENDS_A_LIBRARY = re.compile(r"register_\w*(accessor|method)")


def of(project: ProjectCode, module: Module) -> Effects:
    """Return the effects of importing a module and the pipeline's declaration. Pipelines of one file share them."""
    modules = project.imported_with(module)
    if (found := _known.get(modules)) is None:
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        found = _known[modules] = Effects(project, modules)
    return found


class Effects:
    """The statements of some modules, by the variables that they change.

    Attributes:
        changing: The statements that may change each variable.
        adding: The statements that add an attribute of each name to a library, such as an accessor of pandas.
    """

    def __init__(self, project: ProjectCode, modules: Sequence[Module]) -> None:
        self._project = project
        self.changing: dict[Variable, list[Statement]] = defaultdict(list)
        self.adding: dict[str, list[Statement]] = defaultdict(list)
        self._methods: dict[str, list[tuple[Module, syntax.Function]]] = defaultdict(list)
        self._bodies: dict[tuple[ast.AST, bool], _Changes] = {}
        for module in modules:
            for name, method in module.methods:
                self._methods[name].append((module, method))
        for module in modules:
            for statement in module.scope.statements:
                is_bare = isinstance(statement.node, ast.Expr)
                changes = self._of_code(module, list(syntax.executed(statement.node)), None, is_bare)
                for variable in changes.variables:
                    self.changing[variable].append((module, statement))
                for name in changes.attributes:
                    self.adding[name].append((module, statement))

    def _of_code(
        self, module: Module, nodes: Sequence[ast.AST], function: syntax.Function | None, is_bare: bool
    ) -> _Changes:
        """Return what some code changes. `is_bare` says that it runs only for its effects, as `setup()` does."""
        changes, changed = _Changes(), list[ast.expr]()
        for node in nodes:
            match node:
                case ast.Attribute(ctx=ast.Store() | ast.Del()):
                    changed.append(node)
                    if (chain := syntax.chain_of(node.value)) and self._is_library(module, chain[0]):
                        changes.attributes.add(node.attr)
                case ast.Subscript(ctx=ast.Store() | ast.Del()):
                    changed.append(node.value)
                case ast.AugAssign(target=ast.Name(), value=ast.List() | ast.Dict() | ast.Set()):
                    changed.append(node.target)
                case ast.Expr(value=ast.Call(func=ast.Attribute(value=receiver, attr=method))) if is_bare:
                    chain = syntax.chain_of(receiver)
                    # A script that merely uses what it imports, as in `hub.tag(...)`, must change no fingerprint.
                    is_imported = bool(chain and module.scope.imports_of(chain[0]))
                    if _SETS_UP.search(method) if is_imported else method not in _LOGGING:
                        changed.append(receiver)
            for callee, arguments in _calls(node):
                changed += self._of_call(module, callee, arguments, is_bare, changes)
            changes.attributes |= _registered(node)
        if function:
            shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
            changes.variables |= {(module, name) for name in shared}
        for expression in changed:
            for chain in _origins(expression):
                self._mark(module, chain, function, changes, set())
        return changes

    def _of_call(
        self, module: Module, callee: ast.expr, arguments: Sequence[Argument], is_bare: bool, changes: _Changes
    ) -> list[ast.expr]:
        """Add what a call changes by itself to `changes`, and return those of its operands that it changes."""
        receiver = [callee.value] if isinstance(callee, ast.Attribute) else []
        changed = list(receiver) if isinstance(callee, ast.Attribute) and callee.attr in syntax.MUTATORS else []
        if syntax.chain_of(callee) in (("setattr",), ("delattr",)):
            changed += [argument for argument in arguments[:1] if isinstance(argument, ast.expr)]
        called = self._callees(module, callee)
        if syntax.chain_of(callee) == ("map",) and arguments and isinstance(arguments[0], ast.expr):
            called += self._callees(module, arguments[0])
        for owner, function, is_method in called:
            body = self._of_function(owner, function, is_bare)
            changes.variables |= body.variables
            changes.attributes |= body.attributes
            positional = [parameter.arg for parameter in (*function.args.posonlyargs, *function.args.args)]
            if is_method and positional and positional.pop(0) in body.parameters:
                changed += receiver
            names = dict(zip(arguments, positional, strict=False))
            for argument in arguments if body.parameters - {"self", "cls"} else ():
                name = argument.arg if isinstance(argument, ast.keyword) else names.get(argument)
                if name in body.parameters or name not in syntax.parameters(function):
                    changed.append(argument.value if isinstance(argument, ast.keyword) else argument)
        return changed

    def _of_function(self, module: Module, function: syntax.Function, is_bare: bool) -> _Changes:
        if (function, is_bare) not in self._bodies:
            # A function that calls itself finds this entry.
            self._bodies[function, is_bare] = _Changes()
            self._bodies[function, is_bare] = self._of_code(module, syntax.run_by(function), function, is_bare)
        return self._bodies[function, is_bare]

    def _callees(self, module: Module, callee: ast.expr, depth: int = 0) -> list[tuple[Module, syntax.Function, bool]]:
        """Return the project's functions that a call may run. A method is known only by its name."""
        found: list[tuple[Module, syntax.Function, bool]] = []
        if depth > _DEEPEST:
            return found
        if isinstance(callee, ast.Call):
            if syntax.chain_of(callee.func)[-1:] == ("partial",) and callee.args:
                return self._callees(module, callee.args[0], depth + 1)
            # In `@register("name")`, the function that is called is one that `register` defines.
            for owner, outer, _ in self._callees(module, callee.func, depth + 1):
                found += [(owner, inner, False) for inner in syntax.inner_functions(outer)]
            return found
        chain = syntax.chain_of(callee)
        for owner, (name, *rest) in self._project.resolve(module, chain):
            for definition in () if rest else owner.scope.definitions.get(name, ()):
                match definition.node:
                    case ast.FunctionDef() | ast.AsyncFunctionDef() as function if function.name == name:
                        found.append((owner, function, False))
                    case ast.Assign(value=ast.Lambda() as anonymous):
                        found.append((owner, anonymous, False))
                    case ast.Assign(value=ast.Name() | ast.Attribute() | ast.Call() as other):
                        found += self._callees(owner, other, depth + 1)
                    case ast.ClassDef(body=body):
                        methods = [member for member in body if isinstance(member, ast.FunctionDef)]
                        found += [(owner, one, True) for one in methods if one.name in ("__init__", "__post_init__")]
        if not found and isinstance(callee, ast.Attribute) and not (chain and self._is_library(module, chain[0])):
            found += [(owner, method, True) for owner, method in self._methods.get(callee.attr, ())]
        return found

    def _mark(
        self, module: Module, chain: Chain, function: syntax.Function | None, changes: _Changes, seen: set[object]
    ) -> None:
        """Note that what a chain names is changed, and with it whatever that is a part or an alias of."""
        if (key := (module, chain, function)) in seen:
            return
        seen.add(key)
        if function and chain[0] in syntax.local_names(function):
            changes.parameters |= {chain[0]} & syntax.parameters(function)
            self._mark_aliased(module, chain[0], syntax.run_by(function), function, changes, seen)
            return
        for owner, (name, *_) in self._project.resolve(module, chain):
            is_imported = name in owner.scope.imports or name in owner.inner_imports
            if not is_imported or self._is_library(owner, name):
                changes.variables.add((owner, name))
            for definition in owner.scope.definitions.get(name, ()):
                self._mark_aliased(owner, name, syntax.in_scope(definition.node), None, changes, seen)
            self._mark_aliased(owner, name, owner.scope.loops, None, changes, seen)

    def _mark_aliased(
        self,
        module: Module,
        name: str,
        nodes: Iterable[ast.AST],
        function: syntax.Function | None,
        changes: _Changes,
        seen: set[object],
    ) -> None:
        for value in _assigned_to(name, nodes):
            for chain in _origins(value):
                self._mark(module, chain, function, changes, seen)
            for owner, callee, _ in self._callees(module, value.func) if isinstance(value, ast.Call) else ():
                returned = [node.value for node in syntax.run_by(callee) if isinstance(node, ast.Return) and node.value]
                inner = _Changes()
                for chain in (chain for result in returned for chain in _origins(result)):
                    self._mark(owner, chain, callee, inner, seen)
                changes.variables |= inner.variables
                operands = [value.func, *value.args] if inner.parameters and isinstance(value, ast.Call) else []
                for chain in (chain for operand in operands for chain in _origins(operand)):
                    self._mark(module, chain, function, changes, seen)

    def _is_library(self, module: Module, name: str) -> bool:
        imports = module.scope.imports.get(name, ())
        return any(not found.level and not self._project.places(found.target[0]) for found in imports)


class _Changes:
    """The variables of modules, the attributes of libraries, and its own parameters that a piece of code changes."""

    def __init__(self) -> None:
        self.variables: set[Variable] = set()
        self.attributes: set[str] = set()
        self.parameters: set[str] = set()


def _calls(node: ast.AST) -> Iterator[tuple[ast.expr, list[Argument]]]:
    """Yield the calls that a node makes. A decorator is called, and so is the `__init_subclass__` of a base class."""
    if isinstance(node, ast.Call):
        yield node.func, [*node.args, *node.keywords]
    if isinstance(node, syntax.Named):
        yield from ((decorator, []) for decorator in node.decorator_list)
    if isinstance(node, ast.ClassDef):
        yield from ((ast.Attribute(base, "__init_subclass__", ast.Load()), []) for base in node.bases)


def _registered(node: ast.AST) -> set[str]:
    """Return the attributes that a node registers with a library, as `register_dataframe_accessor("mine")` does."""
    if isinstance(node, ast.Call) and _extends_a_library(node.func):
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        names = {str(name.value) for name in given if isinstance(name, ast.Constant)}
        return names or ({ANY_ATTRIBUTE} if syntax.chain_of(node.func)[-1].endswith("accessor") else set())
    if isinstance(node, syntax.Named):
        decorators = (one.func if isinstance(one, ast.Call) else one for one in node.decorator_list)
        return {node.name} if any(map(_extends_a_library, decorators)) else set()
    return set()


def _extends_a_library(callee: ast.expr) -> bool:
    return any(_EXTENDS_A_LIBRARY.fullmatch(name) for name in syntax.chain_of(callee)[-1:])


def _assigned_to(name: str, nodes: Iterable[ast.AST]) -> Iterator[ast.expr]:
    """Yield the expressions that a name is given, or is given an item of."""
    for node in nodes:
        match node:
            case ast.Assign(targets=targets, value=value):
                pass
            case ast.AnnAssign(target=target, value=ast.expr() as value) | ast.NamedExpr(target=target, value=value):
                targets = [target]
            case ast.For(target=target, iter=value) | ast.comprehension(target=target, iter=value):
                targets = [ast.Tuple([target], ast.Store())]
            case _:
                continue
        for target in targets:
            if name in syntax.bound_by(target):
                is_unpacked = isinstance(target, ast.Tuple | ast.List)
                yield from value.elts if is_unpacked and isinstance(value, ast.Tuple | ast.List) else [value]
                # In `a = b = {}`, each name is an alias of the other.
                yield from (other for other in targets if other is not target)


def _origins(expression: ast.expr) -> list[Chain]:
    """Return the names that an expression is an alias or a part of, as `TABLE["a"]` is a part of `TABLE`."""
    if chain := syntax.chain_of(expression):
        return [chain]
    match expression:
        case ast.Attribute(value=whole) | ast.Subscript(value=whole) | ast.Starred(value=whole):
            return _origins(whole)
        case ast.Call(func=ast.Attribute(value=whole, attr=method)) if method in _VIEWS:
            return _origins(whole)
        case ast.Call(func=ast.Name(id=name), args=parts) if name in _PASSING_ON:
            return [chain for part in parts for chain in _origins(part)]
        case ast.BoolOp(values=parts):
            return [chain for part in parts for chain in _origins(part)]
        case ast.IfExp():
            return _origins(expression.body) + _origins(expression.orelse)
    return []
