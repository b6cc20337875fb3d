"""Rewrites a use of a retired name whose successor is called in another way."""

import ast
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

from repairer.propose.templates.rewriting import (
    LAMBDA,
    Code,
    Span,
    apply_spans,
    expression,
    is_docstring,
    last_line,
    load_code,
    precedence,
    required_precedence,
)
from repairer.python.source import FunctionNode, load_source, unparse
from repairer.upgrades.constructs import after_imports, last_import, without_lines
from repairer.upgrades.imports import ImportEditor
from repairer.upgrades.names import Binding, FileNames, root_of, top_level
from repairer_sandboxes.parsing import parse_expression

Captures = dict[str, ast.expr]

_LINE_CHARS = 79


@dataclass(frozen=True)
class Recipe:
    """A form of code, and what to write instead.

    In `old`, a bare name that is not called matches any expression. As an argument, it also
    matches the keyword of that name.

    `new` is an expression, an `assert`, a function to define in place of the old one, or a `with`
    that replaces a decorator. Its other dotted names are qualified, and get imports.
    """

    old: str
    new: str

    @cached_property
    def pattern(self) -> ast.expr:
        return parse_expression(self.old)

    @cached_property
    def template(self) -> Code:
        return load_code(load_source(textwrap.dedent(self.new).strip().encode()))

    @cached_property
    def needs(self) -> dict[ast.Attribute, str]:
        """The qualified names in the template."""
        nodes = list(self.template.parent)
        local = {each.id for each in ast.walk(self.pattern) if isinstance(each, ast.Name)}
        local -= {top_level(self.old)} - {"self"}
        local |= {each.arg for each in nodes if isinstance(each, ast.arg)}
        local |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        return {
            node: unparse(node)
            for node in nodes
            if isinstance(node, ast.Attribute)
            and _is_dotted(node)
            and not isinstance(self.template.parent[node], ast.Attribute)
            and unparse(root_of(node)) not in local
        }

    @property
    def drops_receiver(self) -> bool:
        return top_level(self.old) == "self" and not re.search(r"\bself\b", self.new)

    @property
    def label(self) -> str:
        match self.template.tree.body:
            case [ast.FunctionDef()]:
                return "a function of the project's own"
            case [ast.Assert()]:
                return "`assert`"
        methods = re.findall(r"\bself\.(\w+)", self.new)
        return f"`{[*self.needs.values(), *methods, self.new][0]}`"


def _is_dotted(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(root_of(node), ast.Name)


class RecipeWriter:
    """Applies recipes in one file."""

    def __init__(self, names: FileNames, imports: ImportEditor) -> None:
        self._names = names
        self._code = names.code
        self._imports = imports
        self._defined: set[Recipe] = set()

    def edits(self, recipe: Recipe, use: ast.expr, like: Binding | None) -> list[Span]:
        """Return the edits for the code around a use of the old name, if the recipe fits it."""
        for node in (use, *self._code.ancestors(use)):
            if not (isinstance(node, ast.expr) and self._code.has_position(node)):
                break
            captures: Captures = {}
            if self._matches(recipe.pattern, node, captures) and not any(
                use in ast.walk(each) for each in captures.values()
            ):
                return list(self._edits(recipe, node, captures, like))
        return []

    def call_instead(self, recipe: Recipe, use: ast.expr) -> list[Span]:
        """Return the edits that define the recipe's function, and put it in place of this name."""
        return self.edits(recipe, use, self._names.binding(unparse(root_of(use)), use))

    def _matches(self, pattern: ast.expr, node: ast.expr, captures: Captures) -> bool:
        match pattern, node:
            case ast.Name(name), _:
                captures[name] = node
                return not isinstance(node, ast.Starred)
            case ast.Constant(), ast.Constant():
                return pattern.value == node.value
            case ast.List(wanted_items), ast.List(items) if len(wanted_items) == len(items):
                return all(map(self._matches, wanted_items, items, repeat(captures)))
            case ast.Attribute(), _ if _is_dotted(pattern) and unparse(root_of(pattern)) != "self":
                return self._names.qualified(node) == unparse(pattern)
            case ast.Attribute(), ast.Attribute() if pattern.attr == node.attr:
                return self._matches(pattern.value, node.value, captures)
            case ast.Subscript(), ast.Subscript() if unparse(pattern.slice) == unparse(node.slice):
                return self._matches(pattern.value, node.value, captures)
            case ast.Call(ast.Name(function)), ast.Call() if unparse(node.func) != function:
                return False
            case ast.Call(), ast.Call():
                wanted, given = _arguments(pattern, pattern), _arguments(node, pattern)
                return (
                    wanted.keys() == given.keys()
                    and self._matches(pattern.func, node.func, captures)
                    and all(self._matches(wanted[key], given[key], captures) for key in wanted)
                )
        return False

    def _edits(
        self, recipe: Recipe, node: ast.expr, captures: Captures, like: Binding | None
    ) -> Iterator[Span]:
        code, parent = self._code, self._code.parent[node]
        new = recipe.template.tree.body[0]
        is_decorator = isinstance(parent, FunctionNode) and node in parent.decorator_list
        is_statement = isinstance(parent, ast.Expr) and code.stands_alone(parent)
        if is_decorator != isinstance(new, ast.With):
            return
        comments = self._comments_between(node, captures)
        if not is_statement and (comments or isinstance(new, ast.Assert)):
            return
        if isinstance(new, ast.FunctionDef):
            yield from self._defining(recipe, node, like) if like else ()
        elif (text := self._filled(recipe, node, captures, like)) is None:
            return
        elif isinstance(parent, FunctionNode):
            yield from self._around_body(parent, node, text.removesuffix(" ..."))
        elif isinstance(parent, ast.Expr):
            separator = code.source.newline + code.indent(parent)
            yield Span(*code.span(parent), separator.join([*comments, text]))
        elif isinstance(new, ast.Expr):
            is_loose = precedence(new.value, text) < required_precedence(node, parent)
            yield Span(*code.span(node), f"({text})" if is_loose else text)

    def _comments_between(self, node: ast.expr, captures: Captures) -> list[str]:
        """Return the comments in the old code that no captured expression carries over."""
        start, stop = self._code.span(node)
        spans = (self._code.span(each) for each in captures.values())
        holes = (Span(first - start, last - start, "") for first, last in spans)
        rest = apply_spans(self._code.source.text[start:stop], holes)
        return re.findall(r"#[^\r\n]*", rest)

    def _filled(
        self, recipe: Recipe, at: ast.AST, captures: Captures, like: Binding | None
    ) -> str | None:
        """Return the template's text for this file, or None if a name that it needs is taken."""
        template, spans = recipe.template, []
        for node, parent in template.parent.items():
            if isinstance(node, ast.Attribute) and (name := recipe.needs.get(node)):
                if (text := self._imports.spell_member(name, at, like)) is None:
                    return None
                spans.append(Span(*template.span(node), text))
            elif isinstance(node, ast.Name) and node.id in captures:
                level = max(required_precedence(node, parent), LAMBDA)
                text = self._code.operand(captures[node.id], level)
                is_split = expression(text) is None  # It relied on the call's parentheses.
                spans.append(Span(*template.span(node), f"({text})" if is_split else text))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                spans.append(Span(*template.span(node), self._code.literal(node.value)))
        text = apply_spans(template.source.text, spans)
        match template.tree.body, self._code.parent[at]:
            case [ast.Assert(test)], ast.Expr() as statement if self._needs_lines(text, statement):
                spans += self._on_own_lines(template, test, statement)
                text = apply_spans(template.source.text, spans)
        return text

    def _needs_lines(self, text: str, statement: ast.Expr) -> bool:
        """Return whether the new text joins lines of the old call, and is too wide for that."""
        lines = (self._code.indent(statement) + text).splitlines()
        joins_lines = len(lines) <= last_line(statement) - statement.lineno
        return joins_lines and max(map(len, lines)) > _LINE_CHARS

    def _on_own_lines(self, template: Code, test: ast.expr, statement: ast.Expr) -> list[Span]:
        """Return the edits that put an assertion's test in parentheses, a side on each line."""
        outer = self._code.source.newline + self._code.indent(statement)
        inner = outer + self._code.indent_unit
        start, stop = template.span(test)
        spans = [Span(start - 1, start, f" ({inner}"), Span(stop, stop, f"{outer})")]
        if isinstance(test, ast.Compare):
            between = template.span(test.left)[1]
            spans.append(Span(between, between + 1, inner))
        return spans

    def _defining(self, recipe: Recipe, use: ast.expr, like: Binding) -> Iterator[Span]:
        """Call a new function of the file's own, which is defined after the imports."""
        code, function = self._code, recipe.template.tree.body[0]
        assert isinstance(function, ast.FunctionDef)
        last = last_import(code, use)
        if last is None or self._names.is_bound(function.name, use):
            return
        if recipe not in self._defined:
            is_global = self._names.scope_of(like.statement) is code.tree
            if not is_global and top_level(like.target) in map(top_level, recipe.needs.values()):
                return  # The package may be optional, and the function would always import it.
            text = self._filled(recipe, last, {}, like if is_global else None)
            if not (text and (definition := after_imports(code, use, text))):
                return
            self._defined.add(recipe)
            yield definition
        yield Span(*code.span(use), function.name)

    def _around_body(
        self, function: FunctionNode, decorator: ast.expr, header: str
    ) -> Iterator[Span]:
        """Replace a decorator with a `with` around the function's body."""
        code = self._code
        body = function.body[1:] if is_docstring(function.body[0]) else function.body
        if not (body and code.stands_alone(body[0])):
            return
        yield without_lines(code, decorator)
        first = min(each.lineno for each in (body[0], *getattr(body[0], "decorator_list", ())))
        start = code.line_start(first)
        opening = code.indent(body[0]) + header + code.source.newline
        yield Span(start, start, opening + code.indent_unit)
        strings = (n for n in ast.walk(function) if isinstance(n, ast.Constant | ast.JoinedStr))
        within = {line for n in strings for line in range(n.lineno + 1, last_line(n) + 1)}
        for line in range(first + 1, last_line(function) + 1):
            if line not in within and code.source.lines[line - 1].strip():
                yield Span(code.line_start(line), code.line_start(line), code.indent_unit)


def _arguments(call: ast.Call, pattern: ast.Call) -> dict[str | None, ast.expr]:
    """Return a call's arguments, by the names that the pattern gives them."""
    keys = [unparse(each) for each in pattern.args] + [each.arg for each in pattern.keywords]
    positional = {
        keys[index] if index < len(keys) else str(index): argument
        for index, argument in enumerate(call.args)
    }
    return positional | {each.arg: each.value for each in call.keywords}
