"""The variables, attributes and globals that one function can use."""

import ast
import builtins
from collections import Counter
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache

from repairer.propose.templates import inference
from repairer.propose.templates.inference import Types, dotted
from repairer.propose.templates.project import ProjectIndex
from repairer.propose.templates.rewriting import Code
from repairer.python.source import FunctionNode

BUILTINS = frozenset(dir(builtins))
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_MAX_VARIABLES = 60  # Rules try pairs of them, so a very long function offers only its latest.


class VariableScope:
    """The names in a function and its enclosing functions, or at module level."""

    def __init__(
        self, project: ProjectIndex, code: Code, path: str, function: FunctionNode | None
    ) -> None:
        self.project = project
        self.path = path
        self.code = code
        self.function = function
        around = [function, *self.code.ancestors(function)] if function else []
        self.functions = [node for node in around if isinstance(node, FunctionNode)]
        self.owner_class = next((node for node in around if isinstance(node, ast.ClassDef)), None)
        self.nodes = dict.fromkeys(walk(self.functions[-1]) if function else ())  # An ordered set.
        self.globals = module_names(self.code)
        self.variables_before = cache(self._variables_before)

    def _variables_before(self, line: int) -> tuple[str, ...]:
        names = [name for name, bound in self.bound_at.items() if bound < line]
        parameters = [name for name in names[:_MAX_VARIABLES] if not self.bound_at[name]]
        if len(names) > _MAX_VARIABLES:
            return (*parameters, *names[-_MAX_VARIABLES:])
        return tuple(names)

    @cached_property
    def bound_at(self) -> dict[str, int]:
        """The line on which each local variable is first bound; 0 for a parameter."""
        lines: dict[str, int] = {}
        for function in self.functions:
            for name, line in bindings(function):
                # An enclosing function may bind it later, and still before this one is called.
                lines.setdefault(name, line if function is self.function else 0)
        return lines

    @cached_property
    def reads(self) -> Counter[str]:
        """How often each name or dotted name is read."""
        loads = (n for n in self.nodes if isinstance(getattr(n, "ctx", None), ast.Load))
        return Counter(filter(None, map(dotted, loads)))

    @cached_property
    def mentions(self) -> dict[str, list[int]]:
        """The lines on which each name or dotted name appears."""
        lines: dict[str, list[int]] = {}
        for node in self.nodes:
            if isinstance(node, ast.Name | ast.Attribute | ast.arg):
                name = node.arg if isinstance(node, ast.arg) else dotted(node)
                lines.setdefault(name, []).append(node.lineno)
        return lines

    @cached_property
    def numbers(self) -> list[float]:
        """The function's integers and floats, each once."""
        values = (node.value for node in self.nodes if isinstance(node, ast.Constant))
        by_text = {repr(v): v for v in values if isinstance(v, int | float) and abs(v) < 1e18}
        return list(by_text.values())

    @cached_property
    def fields(self) -> list[str]:
        """`self.x` for each attribute that the class's methods set."""
        if self.owner_class is None or "self" not in self.bound_at:
            return []
        stores = (
            n for n in walk(self.owner_class) if isinstance(getattr(n, "ctx", None), ast.Store)
        )
        names = (dotted(node) for node in stores)
        return list(dict.fromkeys(n for n in names if n.startswith("self.") and n.count(".") == 1))

    @cached_property
    def methods(self) -> list[FunctionNode]:
        body = self.owner_class.body if self.owner_class else []
        return [node for node in body if isinstance(node, FunctionNode)]

    @cached_property
    def types(self) -> dict[str, Types]:
        """The types of variables and dotted names. The key `f()` holds what `f` returns."""
        seen: dict[str, Types] = {}
        for record in self.project.evidence.observations.functions:
            if record.path != self.path:
                continue
            outer = self.code.source.function_at(record.first_line)
            if outer is None:
                continue
            is_own = outer.node in self.functions
            for name, types in record.types_by_name.items():
                if name == "return" and record.first_line == outer.first_line:
                    name = f"{outer.node.name}()"
                elif not is_own and not (name.startswith("self.") and outer.node in self.methods):
                    continue
                seen[name] = seen.get(name, inference.UNKNOWN) | frozenset(types)
        in_init = [node for m in self.methods if m.name == "__init__" for node in walk(m)]
        fields = {k: v for k, v in inference.guess(in_init, {}).items() if k.startswith("self.")}
        return fields | inference.guess(list(self.nodes), seen)

    @cached_property
    def returns(self) -> list[ast.expr]:
        """The values of this function's `return` statements."""
        found = (node for node in self.nodes if isinstance(node, ast.Return))
        return [
            n.value for n in found if n.value and enclosing_function(self.code, n) is self.function
        ]

    @cached_property
    def is_generator(self) -> bool:
        found = (node for node in self.nodes if isinstance(node, ast.Yield | ast.YieldFrom))
        return any(enclosing_function(self.code, node) is self.function for node in found)


def enclosing_function(code: Code, node: ast.AST) -> FunctionNode | None:
    return next((each for each in code.ancestors(node) if isinstance(each, FunctionNode)), None)


@lru_cache(maxsize=512)
def walk(top: ast.AST) -> tuple[ast.AST, ...]:
    """Return `top` and the nodes under it, depth first and in source order."""
    found, pending = [], [top]
    while pending:
        found.append(pending.pop())
        pending += reversed(
            [n for n in ast.iter_child_nodes(found[-1]) if n._fields or isinstance(n, ast.stmt)]
        )
    return tuple(found)


def bindings(top: ast.AST) -> Iterator[tuple[str, int]]:
    """Yield each name that this function, class or module binds directly, with its line."""
    pending = list(ast.iter_child_nodes(top))[::-1]
    while pending:
        node = pending.pop()
        match node:
            case ast.Name(ctx=ast.Store(), id=name) | ast.arg(arg=name):
                yield name, 0 if isinstance(node, ast.arg) else node.lineno
            case ast.alias() if node.name != "*":
                yield (node.asname or node.name).partition(".")[0], node.lineno
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name, node.lineno
            case ast.ExceptHandler(name=str(name)):
                yield name, node.lineno
                pending += list(ast.iter_child_nodes(node))[::-1]
            case _ if not isinstance(node, (*COMPREHENSIONS, ast.Lambda)):
                pending += list(ast.iter_child_nodes(node))[::-1]


@lru_cache(maxsize=16)
def module_names(code: Code) -> dict[str, int]:
    """Return the line that binds each module-level name."""
    return dict(bindings(code.tree))


@lru_cache(maxsize=16384)
def free_names(node: ast.AST) -> tuple[str, ...]:
    """Return the names, other than built-ins, that the code reads and does not bind itself."""
    names = [each for each in ast.walk(node) if isinstance(each, ast.Name | ast.arg)]
    bound = {n.arg if isinstance(n, ast.arg) else n.id for n in names if _binds(n)}
    if isinstance(node, ast.Assign | ast.AugAssign | ast.If):
        bound = set()  # These read a variable before they set it, as in `x = f(x)`.
    read = (n.id for n in names if isinstance(n, ast.Name) and n.id not in bound)
    return tuple(name for name in dict.fromkeys(read) if name not in BUILTINS)


def _binds(node: ast.Name | ast.arg) -> bool:
    return isinstance(node, ast.arg) or isinstance(node.ctx, ast.Store)
