"""What can be told about a function from its bytecode, for code that has no file."""

from __future__ import annotations

import dis
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any

from mdh_assets.core.fingerprinting import strings, syntax


def instructions(code: CodeType) -> list[Any]:
    """Return what a function does, without its line numbers and docstring."""
    return [
        code.co_varnames[: code.co_argcount + code.co_kwonlyargcount],
        [(one.opname, _operand(one)) for one in _instructions(code) if one.opname != "NOP"],
    ]


def _operand(instruction: dis.Instruction) -> Any:
    return None if isinstance(instruction.argval, CodeType) else instruction.argval


def names(code: CodeType) -> set[syntax.Chain]:
    """Return the global and closure variables that a function reads, each with the attributes that follow it."""
    found, chain = set(), list[str]()
    for one in _instructions(code):
        if chain and one.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chain.append(one.argval)
            continue
        found.add(tuple(chain))
        if one.opname == "LOAD_CONST" and isinstance(one.argval, str):
            found |= strings.marked_names(one.argval)
        chain = [one.argval] if one.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF") else []
    return found - {()}


def state(code: CodeType) -> set[str]:
    """Return the global and closure variables that a function assigns or adds to."""
    found = {one.argval for one in _instructions(code) if one.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    return found | {chain[0] for chain in names(code) if len(chain) == 2 and chain[1] in syntax.MUTATORS}


def assigned_attributes(code: CodeType) -> set[str]:
    return {one.argval for one in _instructions(code) if one.opname == "STORE_ATTR"}


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    inner = (_instructions(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return itertools.chain(dis.get_instructions(code), *inner)
