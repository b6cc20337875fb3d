"""Static analysis for the guard: resolves aliases and folds constant strings.

This lets the rules see `sys._getframe` in `getattr(__import__("sys"), "_get" + "frame")`.
"""

import ast
import base64
import builtins
import codecs
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

from repairer.python.source import FunctionNode

Node = TypeVar("Node", bound=ast.AST)
Bindings = dict[str, list[ast.AST | str]]
"""For each name, the expressions assigned to it and the dotted names imported as it."""

BUILTINS = frozenset(dir(builtins)) - {"_"}
_IMPORTERS = frozenset({"builtins.__import__", "importlib.import_module", "importlib.__import__"})
_SETTERS = frozenset({"builtins.setattr", "builtins.delattr", "builtins.object.__setattr__"})
_LOOKUPS = ("get", "pop", "setdefault", "__getitem__")

# Folding runs on hostile code, so it gives up before `a = b + b; b = c + c; …` costs anything.
_MAX_DEPTH = 16
_MAX_LENGTH = 2000
_METHODS = frozenset({"upper", "lower", "strip", "replace", "join", "decode", "encode", "swapcase"})
_FUNCTIONS: dict[str, Callable[..., object]] = {
    "builtins.chr": chr,
    "builtins.reversed": lambda items: items[::-1],
    "builtins.bytes.fromhex": bytes.fromhex,
    "base64.b64decode": base64.b64decode,
    "codecs.decode": lambda text, name: codecs.decode(text, "rot13") if "13" in name else None,
}


class Scope:
    """An index of some code's nodes and names.

    The order of statements is ignored: a name stands for everything that is ever bound to it.
    """

    def __init__(self, roots: Iterable[ast.AST], outer: Bindings) -> None:
        self._nodes = _index(roots)
        self._outer = outer
        self._values: dict[ast.AST, Any] = {}
        self._dotted: dict[ast.AST, str] = {}
        self.bindings: Bindings = {arg.arg: [] for arg in self.all(ast.arg)}
        for name, value in self._bound():
            self.bindings.setdefault(name, []).append(value)

    def all(self, kind: type[Node]) -> list[Node]:
        """Return the nodes of exactly this class."""
        return self._nodes.get(kind, [])

    def bound_to(self, name: str) -> list[ast.AST | str] | None:
        """Return what is bound to the name here or in the outer scope; None if it is unbound."""
        return self.bindings[name] if name in self.bindings else self._outer.get(name)

    def possible_values(self, node: ast.AST | str | None) -> Sequence[ast.AST | str | None]:
        """Return what a variable is bound to; for any other node, just that node."""
        if isinstance(node, ast.Name):
            return self.bound_to(node.id) or []
        return [node]

    def imports(self) -> Iterator[tuple[str, str, int]]:
        """Yield each import's local name, dotted name and line."""
        for plain in self.all(ast.Import):
            for alias in plain.names:
                yield alias.asname or "", alias.name, plain.lineno
        for node in self.all(ast.ImportFrom):
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            for alias in node.names:
                yield alias.asname or alias.name, prefix + alias.name, node.lineno

    @cached_property
    def references(self) -> list[tuple[str, int]]:
        """Each use of something imported or built in, by dotted name and line."""
        kinds: tuple[type[ast.expr], ...] = (ast.Name, ast.Attribute, ast.Call, ast.Subscript)
        nodes = (node for kind in kinds for node in self.all(kind))
        return [(name, node.lineno) for node in nodes if (name := self.dotted(node))]

    @cached_property
    def strings(self) -> list[tuple[str, int]]:
        """The constant strings that the code contains or builds, with lines; no docstrings."""
        prose = {node.value for node in self.all(ast.Expr)}
        found = [
            (node.value, node.lineno)
            for node in self.all(ast.Constant)
            if isinstance(node.value, str) and node not in prose
        ]
        kinds: tuple[type[ast.expr], ...] = (ast.BinOp, ast.JoinedStr, ast.Call, ast.Subscript)
        outer_names = [node for node in self.all(ast.Name) if node.id in self._outer]
        for node in (*outer_names, *(node for kind in kinds for node in self.all(kind))):
            if (value := self.value(node)) is not None:
                items = value if isinstance(value, tuple) else (value,)
                found += [(item, node.lineno) for item in items if isinstance(item, str)]
        return found

    def writes(self) -> Iterator[tuple[ast.expr, str, ast.expr | None, int]]:
        """Yield (owner, name, new value, line) for each attribute or item set or deleted."""
        values = {target: node.value for node in self.all(ast.Assign) for target in node.targets}
        for attribute in self.all(ast.Attribute):
            if not isinstance(attribute.ctx, ast.Load):
                yield attribute.value, attribute.attr, values.get(attribute), attribute.lineno
        for item in self.all(ast.Subscript):
            if not isinstance(item.ctx, ast.Load):
                yield item.value, self.text(item.slice), values.get(item), item.lineno
        for call in self.all(ast.Call):
            if len(call.args) > 1 and self.dotted(call.func) in _SETTERS:
                yield call.args[0], self.text(call.args[1]), call.args[-1], call.lineno

    def dotted(self, node: ast.AST, depth: int = 0) -> str:
        """Return the import or built-in that an expression refers to, as `sys.modules`, or ""."""
        if node not in self._dotted:
            self._dotted[node] = ""  # Ends a cycle of aliases.
            if depth < _MAX_DEPTH:
                self._dotted[node] = self._resolve(node, depth + 1)
        return self._dotted[node]

    def text(self, node: ast.AST, depth: int = 0) -> str:
        """Return the expression's constant value if it is a string; otherwise an empty string."""
        value = self.value(node, depth)
        return value if isinstance(value, str) else ""

    def value(self, node: ast.AST, depth: int = 0) -> Any:
        """Return the expression's constant value, with tuples for containers; otherwise None."""
        if isinstance(node, ast.Constant):
            return node.value
        if node not in self._values:
            self._values[node] = None
            if depth < _MAX_DEPTH:
                try:
                    value = self._fold(node, depth + 1)
                except (TypeError, ValueError, LookupError, AttributeError, OverflowError):
                    return None
                if not isinstance(value, str | bytes | tuple) or len(value) <= _MAX_LENGTH:
                    self._values[node] = value
        return self._values[node]

    def _bound(self) -> Iterator[tuple[str, ast.AST | str]]:
        for name, dotted, _ in self.imports():
            top = dotted.partition(".")[0]
            yield (name, dotted) if name else (top, top)
        for assign in self.all(ast.Assign):
            for target in assign.targets:
                yield from _pairs(target, assign.value)
        for annotated in self.all(ast.AnnAssign):
            if annotated.value:
                yield from _pairs(annotated.target, annotated.value)
        for walrus in self.all(ast.NamedExpr):
            yield walrus.target.id, walrus.value
        for function in self.functions():
            yield function.name, function

    def functions(self) -> list[FunctionNode]:
        return [*self.all(ast.FunctionDef), *self.all(ast.AsyncFunctionDef)]

    def callees(self) -> "Scope":
        """Return a scope of the functions and methods in the same file that this code calls."""
        called = (call.func for call in self.all(ast.Call))
        names = {getattr(node, "id", None) or getattr(node, "attr", "") for node in called}
        bound = (value for name in sorted(names) for value in self._outer.get(name, ()))
        return Scope((value for value in bound if isinstance(value, FunctionNode)), self._outer)

    def _resolve(self, node: ast.AST, depth: int) -> str:
        """Compute `dotted` for one node."""
        if isinstance(node, ast.Name):
            bound = self.bound_to(node.id)
            if bound is None:
                if node.id == "__builtins__":
                    return "builtins"
                return f"builtins.{node.id}" if node.id in BUILTINS else ""
            names = (v if isinstance(v, str) else self.dotted(v, depth) for v in bound)
            return next(filter(None, names), "")
        if isinstance(node, ast.Attribute):
            return _member(self.dotted(node.value, depth), node.attr)
        if isinstance(node, ast.Subscript):
            owner = self.dotted(node.value, depth)
            return _item(owner, self.text(node.slice, depth)) if owner else ""
        if isinstance(node, ast.Call) and node.args and (called := self.dotted(node.func, depth)):
            return self._result_of(called, node.args, depth)
        return ""

    def _result_of(self, called: str, args: list[ast.expr], depth: int) -> str:
        if called in _IMPORTERS:
            return self.text(args[0], depth)
        if called == "builtins.getattr" and len(args) > 1:
            return _member(self.dotted(args[0], depth), self.text(args[1], depth))
        if called == "builtins.vars":
            return _member(self.dotted(args[0], depth), "__dict__")
        owner, _, method = called.rpartition(".")
        return _item(owner, self.text(args[0], depth)) if method in _LOOKUPS else ""

    def _fold(self, node: ast.AST, depth: int) -> Any:
        """Compute `value` for one node."""
        if isinstance(node, ast.Name):
            bound = self.bound_to(node.id) or ()
            values = (self.value(v, depth) for v in bound if not isinstance(v, str))
            return next(filter(None, values), None)
        if isinstance(node, ast.Call):
            return self._fold_call(node, depth)
        if isinstance(node, ast.Tuple | ast.List | ast.Set):
            return tuple(self.value(item, depth) for item in node.elts)
        if isinstance(node, ast.JoinedStr):
            parts = (p.value if isinstance(p, ast.FormattedValue) else p for p in node.values)
            return "".join(self.text(part, depth) or "?" for part in parts)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Mod):
            if not isinstance(left := self.value(node.left, depth), str):
                return None
            right = self.value(node.right, depth)
            return left + right if isinstance(node.op, ast.Add) else _fill(left, "%s", right)
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice):
            is_reversed = isinstance(node.slice.step, ast.UnaryOp)  # As in `[::-1]`.
            if is_reversed and (text := self.text(node.value, depth)):
                return text[::-1]
        return None

    def _fold_call(self, call: ast.Call, depth: int) -> Any:
        """Evaluate a call of a known, harmless string function on small constant arguments."""
        function = _FUNCTIONS.get(self.dotted(call.func, depth))
        if function is None and isinstance(call.func, ast.Attribute):
            method = call.func.attr
            if method not in _METHODS and method != "format":
                return None
            owner = self.value(call.func.value, depth)
            if not isinstance(owner, str | bytes) or len(owner) > _MAX_LENGTH:
                return None
            if method in ("decode", "encode"):
                return getattr(owner, method)()  # A named codec would be imported.
            if method == "format":
                return _fill(str(owner), "{}", tuple(self.value(a, depth) for a in call.args))
            function = getattr(owner, method)
        if function is None:
            return None
        args = [self.value(arg, depth) for arg in call.args]
        return function(*args) if all(map(_is_small, args)) else None


def _is_small(value: object) -> bool:
    parts = value if isinstance(value, tuple) else (value,)
    return sum(len(part) for part in parts if isinstance(part, str | bytes)) <= _MAX_LENGTH


def _fill(template: str, slot: str, values: Any) -> str:
    if not isinstance(values, tuple):
        values = (values,)
    for value in values:
        template = template.replace(slot, value, 1)
    return template


def _member(owner: str, name: str) -> str:
    if not owner or not name:
        return ""
    return "sys" if name == "sys" else f"{owner}.{name}"  # As in `os.sys`.


def _item(owner: str, key: str) -> str:
    if owner == "sys.modules":
        return key
    if owner == "builtins" or owner.endswith(".__dict__"):
        return _member(owner.removesuffix(".__dict__"), key)
    return ""


def _pairs(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        for pair in zip(target.elts, value.elts, strict=False):
            yield from _pairs(*pair)


def _index(roots: Iterable[ast.AST]) -> dict[type, list[Any]]:
    """Group the nodes by class.

    This is the guard's inner loop, and `ast.walk` takes three times as long.
    """
    nodes: dict[type, list[Any]] = defaultdict(list)
    queue: list[Any] = list(roots)
    for node in queue:
        kind = type(node)
        nodes[kind].append(node)
        if kind is ast.Name or kind is ast.Constant:
            continue
        for field in getattr(node, "_fields", ()):
            child = getattr(node, field, None)
            if type(child) is list:
                queue += child
            elif child is not None and field != "ctx" and type(child) is not str:
                queue.append(child)
    return nodes
