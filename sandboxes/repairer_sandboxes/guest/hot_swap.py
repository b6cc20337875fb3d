"""Replaces the code of live functions, where that equals importing the patched file.

It does if the changed code has not run yet, and nothing that was computed from the function's
definition would differ. The host has checked the signature, the decorators and the docstring.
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
from typing import Any, Callable, List, Tuple

from .paths import Repository
from .requests import CodeEdit

_BLOCKS = ("body", "orelse", "finalbody", "handlers")
# The compiler may give these no line event, so a missing event proves nothing.
_UNTRACED_STATEMENTS = (ast.Pass, ast.Global, ast.Nonlocal, ast.Break, ast.Continue, ast.AnnAssign)

Swaps = List[Tuple[FunctionType, CodeType]]
_Place = Tuple[str, int, str]  # A function's path, first line and name.


class CannotSwap(Exception):
    """The patched file has to be imported. The message says why."""


class SwapPlanner:
    """The live functions of the repository, and a record of the code that has already run.

    `ran` and `ran_in_children` hold a bit mask of lines for each path.
    """

    def __init__(
        self,
        repository: Repository,
        called: set[_Place],
        ran: dict[str, str],
        ran_in_children: dict[str, int],
    ) -> None:
        self._called, self._ran_in_children = called, ran_in_children
        self._ran = {path: int(mask, 16) for path, mask in ran.items()}
        self._functions: dict[_Place, list[FunctionType]] = defaultdict(list)
        gc.unfreeze()  # Frozen objects are not listed.
        for candidate in gc.get_objects():
            if type(candidate) is FunctionType:
                code = candidate.__code__
                if path := repository.relative(code.co_filename):
                    self._functions[_place(path, code)].append(candidate)
        # What pytest itself imports was loaded before any tracing.
        self._loaded = {path for path, _, _ in (*called, *self._functions)}

    def plan(self, edit: CodeEdit) -> Swaps:
        """Return each function with the code to give it. Raise CannotSwap, or SyntaxError."""
        path, classes = edit.path, edit.classes
        if self._has_run_in_child(edit):
            raise CannotSwap("the changed code ran in a child process before the tests")
        if path not in self._loaded:
            return []  # Whoever imports it gets the patched file.
        live = self._functions.get((path, edit.old_line, edit.name))
        if not live:
            raise CannotSwap("the function is not live")
        live_code = live[0].__code__
        flags = live_code.co_flags & __future__.annotations.compiler_flag
        where = (*classes, edit.name), live_code.co_filename, flags
        old_text = _module_text(edit.old_text, edit.old_line, classes)
        new_text = _module_text(edit.new_text, edit.new_line, classes)
        old, new = _compile_original(old_text, *where), _compile(new_text, *where)
        if set(old.co_names) != set(live_code.co_names) or old.co_varnames != live_code.co_varnames:
            raise CannotSwap("the live code was rewritten on import")
        ran = self._ran.get(path, 0)
        return self._swaps(
            path, old, new, lambda: _change_never_ran(_body(old_text), _body(new_text), ran)
        )

    def _has_run_in_child(self, edit: CodeEdit) -> bool:
        """Return whether an import or a shared fixture may hold what the old code computed."""
        ran = self._ran_in_children.get(edit.path)
        if not ran:
            return False
        body = _body(_module_text(edit.old_text, edit.old_line, edit.classes))
        return bool(ran & _line_mask(body))

    def _swaps(
        self, path: str, old: CodeType, new: CodeType, unreached: Callable[[], bool]
    ) -> Swaps:
        """Return the swaps for a function or, if it has run, for the functions inside it."""
        live = self._functions.get(_place(path, old), [])
        if _shape(old) != _shape(new) or any(_shape(f.__code__) != _shape(old) for f in live):
            raise CannotSwap("a closure or the kind of function changed")
        swaps = [(function, new) for function in live]
        if _place(path, old) not in self._called:
            return swaps
        if _own_code(old) != _own_code(new):
            if not unreached() or _changes_scope(old, new) or self._has_closures(path, old):
                raise CannotSwap("the changed code ran at import")
            return swaps
        # A decorator has run, but perhaps not the wrapper that it made.
        inner = _inner_code(old)
        if len({_place(path, code) for code in inner}) < len(inner):
            raise CannotSwap("two inner functions share a line")
        for old_inner, new_inner in zip(inner, _inner_code(new)):
            swaps += self._swaps(path, old_inner, new_inner, unreached)
        return swaps

    def _has_closures(self, path: str, code: CodeType) -> bool:
        return any(
            self._functions.get(_place(path, inner)) or self._has_closures(path, inner)
            for inner in _inner_code(code)
        )


def _module_text(text: str, line: int, classes: tuple[str, ...]) -> str:
    """Return a module with the function at its line, inside its classes.

    `super()` and private names need the classes.
    """
    margin = text[: len(text) - len(text.lstrip(" \t\f"))].rpartition("\f")[2]
    headers = [f"class {name}:\n" for name in classes]
    if margin and not headers:
        headers = ["if 1:\n"]
    indented = "".join(margin[:depth] + header for depth, header in enumerate(headers))
    return "\n" * (line - 1 - len(headers)) + indented + text


def _compile(text: str, names: tuple[str, ...], filename: str, flags: int) -> CodeType:
    """Return the code of the function that `names` lead to.

    This compiles text, not a tree, whose many objects would each dirty a page after a fork.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        code: CodeType = compile(text, filename, "exec", flags, True)
    for name in names:
        matches = [inner for inner in _inner_code(code) if inner.co_name == name]
        if not matches:
            raise CannotSwap("the function is generic")
        code = matches[-1]
    return code


def _body(text: str) -> list[ast.stmt]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        node: Any = ast.parse(text)
    while not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
        node = node.body[0]
    return node.body


_compile_original = lru_cache(maxsize=256)(_compile)


def _place(path: str, code: CodeType) -> _Place:
    return path, code.co_firstlineno, code.co_name


def _changes_scope(old: CodeType, new: CodeType) -> bool:
    """Return whether a name changes scope. An assignment makes it local even if it never runs."""
    moved = {*old.co_varnames, *old.co_cellvars} ^ {*new.co_varnames, *new.co_cellvars}
    return not moved.isdisjoint(old.co_names + new.co_names)


def _inner_code(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _shape(code: CodeType) -> object:
    """Return what must stay the same for a function object to accept the code."""
    stars = sum(bool(code.co_flags & f) for f in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS))
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + stars]
    kind = code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR)
    return code.co_name, parameters, code.co_freevars, kind


def _own_code(code: CodeType) -> object:
    """Return a comparable form of the code, without its inner functions and line numbers."""
    constants = [None if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    handlers = getattr(code, "co_exceptiontable", None)
    return code.co_code, constants, code.co_names, code.co_varnames, handlers


def _change_never_ran(old: list[Any], new: list[Any], ran: int) -> bool:
    """Return whether two blocks of statements differ only on paths that never ran.

    `ran` has a bit for each old line that ran.
    """
    for index, (before, after) in enumerate(zip(old, new)):
        if ast.dump(before) != ast.dump(after):
            if _never_ran(old[index:], ran):
                return True
            if not _differs_only_where_unreached(before, after, ran):
                return False
    return len(old) == len(new) or _never_ran(old[min(len(new), len(old) - 1) :], ran)


def _differs_only_where_unreached(old: Any, new: Any, ran: int) -> bool:
    if type(old) is not type(new) or _header(old) != _header(new):
        return False
    return all(
        _change_never_ran(getattr(old, name, []), getattr(new, name, []), ran) for name in _BLOCKS
    )


def _header(statement: ast.AST) -> list[str]:
    """Return a comparable form of a statement without its nested blocks."""
    fields = (value for name, value in ast.iter_fields(statement) if name not in _BLOCKS)
    parts = (part for value in fields for part in (value if isinstance(value, list) else [value]))
    return [ast.dump(part) if isinstance(part, ast.AST) else repr(part) for part in parts]


def _never_ran(statements: list[Any], ran: int) -> bool:
    if all(isinstance(s, _UNTRACED_STATEMENTS) or _is_constant(s) for s in statements):
        return False
    return not ran & _line_mask(statements)


def _line_mask(statements: list[Any]) -> int:
    """Return a bit for each line that the statements span."""
    return int((2 << statements[-1].end_lineno) - (1 << statements[0].lineno))


def _is_constant(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
