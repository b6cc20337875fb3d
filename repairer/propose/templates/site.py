"""A suspect statement, and the methods that build edits to it."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from repairer.propose.templates import inference, rewriting
from repairer.propose.templates.rewriting import (
    Code,
    Edit,
    Span,
    Statement,
    expression,
    first_line,
    last_line,
    own_nodes,
)
from repairer.propose.templates.scope import (
    BUILTINS,
    COMPREHENSIONS,
    VariableScope,
    free_names,
    walk,
)
from repairer.python.source import FunctionNode

_MOST_NODES = 120  # In one part.
_MOST_TOTAL_SIZE = 1000  # Of one part's nodes together.
_LARGEST_EDITED = 5000  # A larger expression is edited only through the nodes inside it.

Part = dict[ast.AST, int]
"""Nodes, each with its size: the number of nodes in it, itself included."""

JUMPS = (ast.Return, ast.Raise, ast.Continue, ast.Break)
LOOPS = (ast.For, ast.AsyncFor, ast.While)

Item = ast.expr | ast.keyword


# Divides a statement's nodes into parts that are each quick to make edits for.
#
# An edit to a node copies and parses all that is under it, so the work for a whole statement can
# grow with the square of its size. An ordinary statement is one part.


def split_statement(
    code: Code, statement: Statement, score_by_line: Mapping[int, float]
) -> Iterator[Part]:
    """Yields the parts, those with the most suspect lines and the outermost nodes first."""
    nodes = own_nodes(statement)
    sizes = dict.fromkeys(nodes, 1)
    for node in reversed(nodes[1:]):
        sizes[code.parent[node]] += sizes[node]
    if len(nodes) > _MOST_NODES:
        nodes.sort(key=lambda node: -score_by_line.get(getattr(node, "lineno", 0), 0))
    part: Part = {}
    total = 0
    for node in nodes:
        if sizes[node] > _LARGEST_EDITED and node is not statement:
            continue
        if part and (len(part) == _MOST_NODES or total + sizes[node] > _MOST_TOTAL_SIZE):
            yield part
            part, total = {}, 0
        if code.placed(node):
            part[node] = sizes[node]
            total += sizes[node]
    yield part


# One suspect statement: what can be said there, and how to write an edit to it.


class Site:
    def __init__(self, scope: VariableScope, statement: Statement, part: Part) -> None:
        self.scope = scope
        self.code = scope.code
        self.project = scope.project
        self.clues = scope.project.clues
        self.statement = statement
        self.nodes = part  # All of the statement's, unless it is very large.
        self.errors = self.clues.errors(scope.path, header_lines(statement))
        self.text = self.code.text
        self.operand = self.code.operand

    # What is there.

    def types(self, node: ast.AST) -> inference.Types:
        return inference.infer(node, self.scope.types)

    def parent(self, node: ast.AST) -> ast.AST:
        return self.code.parent[node]

    def is_value(self, node: ast.AST) -> bool:
        """Whether the node is read for its value, so that any expression could stand there."""
        parent = self.parent(node)
        return (
            isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
            and not isinstance(node, ast.Starred | ast.Slice | ast.Yield | ast.YieldFrom)
            and not isinstance(parent, ast.Expr | ast.ExceptHandler | ast.ClassDef | ast.Raise)
            and node is not getattr(parent, "func", None)
            and node not in getattr(parent, "decorator_list", ())
            and not any(isinstance(part, ast.Slice) for part in getattr(node, "elts", ()))
        )

    def is_test(self, node: ast.AST) -> bool:
        """Whether only the node's truth matters."""
        parent = self.parent(node)
        if isinstance(parent, ast.BoolOp):
            return node is not parent.values[-1] or self.is_test(parent)
        negated = isinstance(parent, ast.UnaryOp) and isinstance(parent.op, ast.Not)
        return (
            negated or node is getattr(parent, "test", None) or node in getattr(parent, "ifs", ())
        )

    @cached_property
    def loop(self) -> ast.stmt | None:
        """The innermost loop whose body holds the statement."""
        child: ast.AST = self.statement
        for parent in self.code.ancestors(child):
            if isinstance(parent, FunctionNode | ast.ClassDef):
                break
            if isinstance(parent, LOOPS) and child in parent.body:
                return parent
            child = parent
        return None

    @cached_property
    def in_body(self) -> bool:
        """Whether it is an ordinary statement of a function, with lines of its own."""
        declares = isinstance(
            self.statement, FunctionNode | ast.ClassDef | ast.Global | ast.Nonlocal
        )
        return bool(self.scope.function) and not declares and self.code.stands_alone(self.statement)

    def variables(self, node: ast.AST | None = None, after: bool = False) -> list[str]:
        """The local variables that have a value at the node, or just after the statement."""
        line = last_line(self.statement) + 1 if after else self.statement.lineno
        names = list(self.scope.variables_before(line))
        for around in self.code.ancestors(node) if node else ():
            if isinstance(around, COMPREHENSIONS):
                own = [g.target for g in around.generators if node not in walk(g.iter)]
                names += [n.id for t in own for n in ast.walk(t) if isinstance(n, ast.Name)]
            elif isinstance(around, ast.Lambda):
                names += [parameter.arg for parameter in around.args.args]
        return [name for name in dict.fromkeys(names) if name != "_"]

    def is_read_later(self, name: str, after: bool) -> bool:
        """Whether a value given to the local variable beside the statement could be used."""
        statement = self.statement
        if isinstance(statement, ast.Return | ast.Raise):
            return name in free_names(statement)
        loops = [each for each in self.code.ancestors(statement) if isinstance(each, LOOPS)]
        line = (
            loops[-1].lineno if loops else last_line(statement) + 1 if after else statement.lineno
        )
        return max(self.scope.mentions.get(name, [0])) >= line

    def knows(self, name: str) -> bool:
        """Whether the name is global or built in."""
        return name in self.scope.globals or name in BUILTINS

    # Edits to expressions.

    def replace(self, node: ast.AST, text: str, weight: float = 1) -> Edit | None:
        """Puts an expression in the node's place, with just the parentheses that it needs."""
        span = self.replacement(node, text) if weight > 0 else None
        return span and Edit((span,), weight)

    def replacement(self, node: ast.AST, text: str) -> Span | None:
        old = self.text(node)
        new = expression(text)
        broken = new is None  # Over lines, outside any bracket of its own.
        if text == old or (new := new or expression(f"({text})")) is None:
            return None
        start, stop = self.code.span(node)
        parent = self.parent(node)
        needed = rewriting.needed(node, parent)
        enclose = rewriting.level(new, text) < needed or (broken and expression(old) is not None)
        if self._in_parentheses(node, start, stop) and not isinstance(new, ast.Tuple):
            if not enclose and rewriting.level(node, old) < needed and "\n" not in old:
                start, stop = start - 1, stop + 1
            enclose = False
        if isinstance(node, ast.GeneratorExp) and self._closes_call(parent, stop):
            enclose = not isinstance(new, ast.GeneratorExp)  # It shared the call's parentheses.
        enclose |= isinstance(parent, ast.Attribute) and text.isdigit()
        return self.span(node, start, stop, f"({text})" if enclose else text)

    def _in_parentheses(self, node: ast.AST, start: int, stop: int) -> bool:
        text = self.code.source.text
        shared = self._closes_call(self.parent(node), stop + 1)
        return text[start - 1 : start] == "(" and text[stop : stop + 1] == ")" and not shared

    def _closes_call(self, node: ast.AST, stop: int) -> bool:
        return isinstance(node, ast.Call) and self.code.span(node)[1] == stop

    def span(self, node: ast.AST, start: int, stop: int, text: str) -> Span | None:
        """Text in or beside the node, fitted to an f-string around it and to its neighbours."""
        if around := self.code.f_string(node):
            quote = self.text(around)[-1]
            text = text.replace(quote, "'" if quote == '"' else '"')
            mixed = {"'", '"'} <= set(self.text(around)) and re.search("['\"]", text)
            if mixed or re.search(r"[\\#\n{}]|lambda", text):
                return None
        source = self.code.source.text
        if text[:1].isalnum() and start < stop and source[start - 1 : start].isalnum():
            text = f" {text}"  # As after `return(x)`.
        if text[-1:].isalnum() and start < stop and source[stop : stop + 1].isalnum():
            text = f"{text} "
        return Span(start, stop, text)

    def splice(
        self, node: ast.AST, start: int, stop: int, text: str, weight: float, summary: str = ""
    ) -> Edit | None:
        span = self.span(node, start, stop, text) if weight > 0 else None
        return span and Edit((span,), weight, summary)

    def replace_all(
        self, pairs: Sequence[tuple[ast.AST, str]], weight: float, summary: str
    ) -> Edit | None:
        spans = [self.replacement(node, text) for node, text in pairs]
        return Edit(tuple(sorted(filter(None, spans))), weight, summary) if all(spans) else None

    def swap(self, one: ast.AST, other: ast.AST, weight: float) -> Edit | None:
        a, b = self.code.flat(one), self.code.flat(other)
        return self.replace_all([(one, b), (other, a)], weight, f"swap `{a}` and `{b}`")

    def between(
        self, left: ast.AST, right: ast.AST, old: str, new: str, weight: float
    ) -> Edit | None:
        """Changes the operator that stands between two nodes."""
        start, stop = self.code.span(left)[1], self.code.span(right)[0]
        pattern = "#.*|(" + r"\s+".join(map(re.escape, old.split())) + ")"
        for found in re.finditer(pattern, self.code.source.text[start:stop]):
            if found[1]:
                return self.splice(left, start + found.start(), start + found.end(), new, weight)
        return None

    # Edits to statements. Lines are given without the statement's indentation.

    def render(self, lines: Sequence[str], indent: str | None = None) -> str:
        indent = self.code.indent(self.statement) if indent is None else indent
        newline = self.code.source.newline
        return "".join(f"{indent}{line}{newline}" if line else newline for line in lines)

    def nested(self, *lines: str) -> list[str]:
        return [f"{self.code.step}{line}" if line else line for line in lines]

    def insert(self, lines: Sequence[str], weight: float, after: bool = False) -> Edit | None:
        if after:
            return self.insert_at(last_line(self.statement) + 1, self.render(lines), weight)
        line = first_line(self.statement)
        while line > 1 and self.code.source.lines[line - 2].lstrip().startswith("#"):
            line -= 1  # A comment stays with the statement that it is about.
        return self.insert_at(line, self.render(lines), weight)

    def insert_at(self, line: int, text: str, weight: float) -> Edit | None:
        """Puts whole lines before a line, which may be one past the last."""
        summary = f"insert `{' '.join(text.split())}`"
        start = self.code.line_start(line)
        if start and self.code.source.text[start - 1] not in "\r\n":
            text = self.code.source.newline + text.rstrip("\r\n")
        return Edit((Span(start, start, text),), weight, summary) if weight > 0 else None

    def gaps(self) -> Iterator[bool]:
        """Where statements can go, as values of `after`. Each gap belongs to one statement."""
        if self.in_body:
            yield False
            last = self.code.block(self.statement)[-1] is self.statement
            if last and not isinstance(self.statement, JUMPS):
                yield True

    def rewrite(
        self, first: Statement, last: Statement, text: str, weight: float, summary: str
    ) -> Edit | None:
        """Replaces the whole lines of a run of statements."""
        start = self.code.line_start(first_line(first))
        stop = self.code.line_start(last_line(last) + 1)
        if self.code.source.text[stop - 1] not in "\r\n":
            text = text.rstrip("\r\n")
        return Edit((Span(start, stop, text),), weight, summary) if weight > 0 else None


def header_lines(statement: Statement) -> range:
    """The statement's lines, without those of its blocks."""
    blocks = getattr(statement, "body", None) or [
        c.pattern for c in getattr(statement, "cases", ())
    ]
    last = max(first_line(blocks[0]) - 1, statement.lineno) if blocks else last_line(statement)
    return range(first_line(statement), last + 1)


# Adding to and removing from a list of items that commas separate.


def in_order(call: ast.Call) -> list[Item]:
    items: list[Item] = [*call.args, *call.keywords]
    return sorted(items, key=lambda item: (item.lineno, item.col_offset))


def appended(
    site: Site, whole: ast.expr, items: Sequence[Item], after: Item | None, text: str, weight: float
) -> Edit | None:
    """Adds an item after another, or first. It gets its own line if the others have theirs."""
    summary = f"add `{text}`"
    if not items:
        stop = site.code.span(whole)[1] - 1
        return site.splice(whole, stop, stop, text, weight, summary)
    beside = after or items[0]
    start, stop = _with_parentheses(site, whole, beside)
    indent = site.code.source.text[site.code.line_start(beside.lineno) : start]
    own_line = not indent.strip() and (items[1:] or site.code.source.text[stop] == ",")
    gap = f",{site.code.source.newline}{indent}" if own_line else ", "
    if after is None:
        return site.splice(whole, start, start, text + gap, weight, summary)
    rest = site.code.source.text[stop : site.code.line_start((after.end_lineno or 0) + 1)]
    if own_line and rest.startswith(",") and rest[1:].strip()[:1] in ("", "#"):
        stop += len(rest)  # Below the line, so that its comment stays with it.
        line = f"{indent}{text},{site.code.source.newline}"
        return site.splice(whole, stop, stop, line, weight, summary)
    return site.splice(whole, stop, stop, gap + text, weight, summary)


def without(site: Site, items: Sequence[Item], item: Item, weight: float) -> Edit | None:
    whole = site.parent(item)
    index = items.index(item)
    start, stop = _with_parentheses(site, whole, item)
    if items[index + 1 :]:
        stop = _with_parentheses(site, whole, items[index + 1])[0]
    elif index:
        start = _with_parentheses(site, whole, items[index - 1])[1]
    elif site.code.source.text[stop:].lstrip()[:1] != ")" or isinstance(item, ast.GeneratorExp):
        return None
    return site.splice(item, start, stop, "", weight, f"drop `{site.code.flat(item)}`")


def _with_parentheses(site: Site, whole: ast.AST, item: Item) -> tuple[int, int]:
    """The item's span, with any parentheses that only group it."""
    text = site.code.source.text
    start, stop = site.code.span(item)
    first, last = site.code.span(whole)
    bracketed = not isinstance(whole, ast.Tuple) or site.operand(whole) == site.text(whole)
    while True:
        before, after = text[first:start].rstrip(), text[stop : last - bracketed].lstrip()
        if not (before.endswith("(") and after.startswith(")")):
            return start, stop
        start, stop = first + len(before) - 1, last - bracketed - len(after) + 1
