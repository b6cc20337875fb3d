"""Giving live functions a patch's code, where that equals importing the patched file.

It does when the code that changed has not run yet and nothing that was computed from the
function's definition (signature, decorators, docstring, closure) would differ.
"""

from __future__ import annotations
import __future__

import ast
import gc
import inspect
import warnings
from collections import defaultdict
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, Callable, List, NamedTuple, Tuple

from .paths import Repository
from .reach import never_reached
from .wire import Message

Swaps = List[Tuple[FunctionType, CodeType]]
_Place = Tuple[str, int, str]


class Unsound(Exception):
    """The patched file has to be imported afresh."""


class Swapper:
    def __init__(self, repository: Repository, called: set[_Place], ran: dict[str, str]) -> None:
        self._called = called
        self._ran = {path: int(mask, 16) for path, mask in ran.items()}
        self._loaded = {path for path, _, _ in called}
        self._functions: dict[_Place, list[FunctionType]] = defaultdict(list)
        for candidate in gc.get_objects():
            if type(candidate) is FunctionType:
                code = candidate.__code__
                if path := repository.relative(code.co_filename):
                    self._functions[_place(path, code)].append(candidate)

    def plan(self, edit: Message) -> Swaps:
        """Raises Unsound, or SyntaxError."""
        path, classes = edit["path"], tuple(edit["classes"])
        if path not in self._loaded:
            return []  # Whoever imports it gets the patched file.
        live = self._functions.get((path, edit["old_line"], edit["name"]))
        if not live:
            raise Unsound("the function is not live")
        model = live[0].__code__
        where = model.co_filename, model.co_flags & __future__.annotations.compiler_flag
        old = _compile_original(edit["old_text"], edit["old_line"], classes, *where)
        new = _compile(edit["new_text"], edit["new_line"], classes, *where)
        if old.head != new.head:
            raise Unsound("a signature, decorator or docstring changed")
        if (
            set(old.code.co_names) != set(model.co_names)
            or old.code.co_varnames != model.co_varnames
        ):
            raise Unsound("the live code was rewritten on import")
        ran = self._ran.get(path, 0)
        return self._swaps(path, old.code, new.code, lambda: never_reached(old.body, new.body, ran))

    def _swaps(
        self, path: str, old: CodeType, new: CodeType, unreached: Callable[[], bool]
    ) -> Swaps:
        live = self._functions.get(_place(path, old), [])
        if _shape(old) != _shape(new) or any(_shape(f.__code__) != _shape(old) for f in live):
            raise Unsound("a closure or the kind of function changed")
        swaps = [(function, new) for function in live]
        if _place(path, old) not in self._called:
            return swaps
        if _own_code(old) != _own_code(new):
            if not unreached() or _rebinds(old, new) or self._has_closures(path, old):
                raise Unsound("the changed code ran at import")
            return swaps
        # A decorator has run, but perhaps not the wrapper that it made.
        inner = _inner(old)
        if len({_place(path, code) for code in inner}) < len(inner):
            raise Unsound("two inner functions share a line")
        for old_inner, new_inner in zip(inner, _inner(new)):
            swaps += self._swaps(path, old_inner, new_inner, unreached)
        return swaps

    def _has_closures(self, path: str, code: CodeType) -> bool:
        return any(
            self._functions.get(_place(path, inner)) or self._has_closures(path, inner)
            for inner in _inner(code)
        )


class _Compiled(NamedTuple):
    head: str  # All of the function but its body.
    body: list[ast.stmt]
    code: CodeType


def _compile(
    text: str, line: int, classes: tuple[str, ...], filename: str, flags: int
) -> _Compiled:
    indented = text.lstrip("\f")[:1] in " \t"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Blank lines put it where it is in the file, far more cheaply than renumbering.
        lead = "\n" * (line - 2) + "if 1:\n" if indented else "\n" * (line - 1)
        top: Any = ast.parse(lead + text).body[0]
        node = function = top.body[0] if indented else top
        for name in reversed(classes):  # For `super()` and private names.
            holder: Any = ast.parse(f"class {name}: pass").body[0]
            holder.body, node = [node], holder
        code: CodeType = compile(ast.Module([node], []), filename, "exec", flags, True)
    for name in (*classes, function.name):
        matches = [inner for inner in _inner(code) if inner.co_name == name]
        if not matches:
            raise Unsound("the function is generic")
        code = matches[-1]
    body, function.body = function.body, ast.get_docstring(function, clean=False)
    return _Compiled(ast.dump(function), body, code)


_compile_original = lru_cache(maxsize=256)(_compile)


def _place(path: str, code: CodeType) -> _Place:
    return path, code.co_firstlineno, code.co_name


def _rebinds(old: CodeType, new: CodeType) -> bool:
    """An assignment makes its name local to the whole function, even if it never runs."""
    moved = {*old.co_varnames, *old.co_cellvars} ^ {*new.co_varnames, *new.co_cellvars}
    return not moved.isdisjoint(old.co_names + new.co_names)


def _inner(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _shape(code: CodeType) -> object:
    stars = sum(bool(code.co_flags & f) for f in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS))
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + stars]
    kind = code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR)
    return code.co_name, parameters, code.co_freevars, kind


def _own_code(code: CodeType) -> object:
    constants = [None if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    handlers = getattr(code, "co_exceptiontable", None)
    return code.co_code, constants, code.co_names, code.co_varnames, handlers
