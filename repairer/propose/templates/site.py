"""`Site`: one suspect statement, with the queries and edit builders that rules use."""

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

_MAX_NODES = 120  # In one part.
_MAX_TOTAL_SIZE = 1000  # The sum of the sizes of one part's nodes.
_MAX_EDITED_SIZE = 5000  # A larger expression is edited only through the nodes inside it.

Part = dict[ast.AST, int]
"""Some of a statement's nodes, each mapped to the number of nodes in its subtree."""

JUMPS = (ast.Return, ast.Raise, ast.Continue, ast.Break)
LOOPS = (ast.For, ast.AsyncFor, ast.While)

Item = ast.expr | ast.keyword


def split_statement(
    code: Code, statement: Statement, score_by_line: Mapping[int, float]
) -> Iterator[Part]:
    """Split a statement's nodes into parts, the most suspect and outermost nodes first.

    Editing a node copies and parses its whole subtree, so the work for a statement can grow with
    the square of its size. Parts bound the work done at once. An ordinary statement is one part.
    """
    nodes = own_nodes(statement)
    sizes = dict.fromkeys(nodes, 1)
    for node in reversed(nodes[1:]):
        sizes[code.parent[node]] += sizes[node]
    if len(nodes) > _MAX_NODES:
        nodes.sort(key=lambda node: -score_by_line.get(getattr(node, "lineno", 0), 0))
    part: Part = {}
    total = 0
    for node in nodes:
        if sizes[node] > _MAX_EDITED_SIZE and node is not statement:
            continue
        if part and (len(part) == _MAX_NODES or total + sizes[node] > _MAX_TOTAL_SIZE):
            yield part
            part, total = {}, 0
        if code.has_position(node):
            part[node] = sizes[node]
            total += sizes[node]
    yield part


class Site:
    """A suspect statement, or one part of a very large one.

    The edit builders return None if the edit cannot be written or its weight is not positive.
    """

    def __init__(self, scope: VariableScope, statement: Statement, part: Part) -> None:
        self.scope = scope
        self.code = scope.code
        self.project = scope.project
        self.clues = scope.project.clues
        self.statement = statement
        self.nodes = part  # All of the statement's nodes, unless it was split.
        self.errors = self.clues.errors(scope.path, header_lines(statement))
        self.text = self.code.text
        self.operand = self.code.operand

    # Queries.

    def types(self, node: ast.AST) -> inference.Types:
        """Return the types that the expression is known or inferred to have."""
        return inference.infer(node, self.scope.types)

    def parent(self, node: ast.AST) -> ast.AST:
        return self.code.parent[node]

    def is_value(self, node: ast.AST) -> bool:
        """Return whether the node is read for its value, so that any expression may replace it."""
        parent = self.parent(node)
        return (
            isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
            and not isinstance(node, ast.Starred | ast.Slice | ast.Yield | ast.YieldFrom)
            and not isinstance(parent, ast.Expr | ast.ExceptHandler | ast.ClassDef | ast.Raise)
            and node is not getattr(parent, "func", None)
            and node not in getattr(parent, "decorator_list", ())
            and not any(isinstance(part, ast.Slice) for part in getattr(node, "elts", ()))
        )

    def is_truth_tested(self, node: ast.AST) -> bool:
        """Return whether only the node's truth value is used, as in `if node:`."""
        parent = self.parent(node)
        if isinstance(parent, ast.BoolOp):
            return node is not parent.values[-1] or self.is_truth_tested(parent)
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
        """Whether the statement is in a function, is no declaration, and has its own lines."""
        declares = isinstance(
            self.statement, FunctionNode | ast.ClassDef | ast.Global | ast.Nonlocal
        )
        return bool(self.scope.function) and not declares and self.code.stands_alone(self.statement)

    def variables(self, node: ast.AST | None = None, after: bool = False) -> list[str]:
        """Return the local variables that are bound at the node, or just after the statement."""
        line = last_line(self.statement) + 1 if after else self.statement.lineno
        names = list(self.scope.variables_before(line))
        if node is not None:
            names += self._expression_variables(node)
        return [name for name in dict.fromkeys(names) if name != "_"]

    def _expression_variables(self, node: ast.AST) -> list[str]:
        """Return the variables bound by the comprehensions and lambdas around the node."""
        names: list[str] = []
        for ancestor in self.code.ancestors(node):
            if isinstance(ancestor, COMPREHENSIONS):
                targets = [g.target for g in ancestor.generators if node not in walk(g.iter)]
                names += [n.id for t in targets for n in ast.walk(t) if isinstance(n, ast.Name)]
            elif isinstance(ancestor, ast.Lambda):
                names += [parameter.arg for parameter in ancestor.args.args]
        return names

    def is_read_later(self, name: str, after: bool) -> bool:
        """Return whether a value assigned just before or after the statement could be read."""
        statement = self.statement
        if isinstance(statement, ast.Return | ast.Raise):
            return name in free_names(statement)
        loops = [each for each in self.code.ancestors(statement) if isinstance(each, LOOPS)]
        if loops:
            line = loops[-1].lineno  # The next iteration can read it anywhere in the loop.
        elif after:
            line = last_line(statement) + 1
        else:
            line = statement.lineno
        return max(self.scope.mentions.get(name, [0])) >= line

    def is_global(self, name: str) -> bool:
        """Return whether the name is defined at module level or is built in."""
        return name in self.scope.globals or name in BUILTINS

    # Edits to expressions.

    def replace(self, node: ast.AST, text: str, weight: float = 1) -> Edit | None:
        """Return an edit that replaces the node, with only the parentheses that it needs."""
        span = self.replacement(node, text) if weight > 0 else None
        return span and Edit((span,), weight)

    def replacement(self, node: ast.AST, text: str) -> Span | None:
        """Return the span that replaces the node; None if `text` is unchanged or invalid."""
        old = self.text(node)
        if text == old:
            return None
        new = expression(text)
        needs_brackets = new is None  # It may run over several lines, outside any bracket.
        if new is None:
            new = expression(f"({text})")
        if new is None:
            return None
        start, stop = self.code.span(node)
        parent = self.parent(node)
        required = rewriting.required_precedence(node, parent)
        enclose = rewriting.precedence(new, text) < required
        if needs_brackets and expression(old) is not None:
            enclose = True
        if self._in_parentheses(node, start, stop) and not isinstance(new, ast.Tuple):
            if not enclose and rewriting.precedence(node, old) < required and "\n" not in old:
                start, stop = start - 1, stop + 1  # Only the old expression needed them.
            enclose = False
        if isinstance(node, ast.GeneratorExp) and self._closes_call(parent, stop):
            enclose = not isinstance(new, ast.GeneratorExp)  # It shared the call's parentheses.
        if isinstance(parent, ast.Attribute) and text.isdigit():
            enclose = True  # `1.real` does not parse.
        return self.span(node, start, stop, f"({text})" if enclose else text)

    def _in_parentheses(self, node: ast.AST, start: int, stop: int) -> bool:
        text = self.code.source.text
        shared = self._closes_call(self.parent(node), stop + 1)
        return text[start - 1 : start] == "(" and text[stop : stop + 1] == ")" and not shared

    def _closes_call(self, node: ast.AST, stop: int) -> bool:
        return isinstance(node, ast.Call) and self.code.span(node)[1] == stop

    def span(self, node: ast.AST, start: int, stop: int, text: str) -> Span | None:
        """Return a span at the node, adjusted to any f-string around it and to adjacent words."""
        if around := self.code.enclosing_f_string(node):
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
        """Return an edit that replaces the characters `start:stop`, in or beside the node."""
        span = self.span(node, start, stop, text) if weight > 0 else None
        return span and Edit((span,), weight, summary)

    def replace_all(
        self, pairs: Sequence[tuple[ast.AST, str]], weight: float, summary: str
    ) -> Edit | None:
        """Return one edit that replaces several nodes, each with its paired text."""
        spans = [self.replacement(node, text) for node, text in pairs]
        return Edit(tuple(sorted(filter(None, spans))), weight, summary) if all(spans) else None

    def swap(self, one: ast.AST, other: ast.AST, weight: float) -> Edit | None:
        """Return an edit that exchanges two expressions."""
        a, b = self.code.single_line(one), self.code.single_line(other)
        return self.replace_all([(one, b), (other, a)], weight, f"swap `{a}` and `{b}`")

    def replace_operator(
        self, left: ast.AST, right: ast.AST, old: str, new: str, weight: float
    ) -> Edit | None:
        """Return an edit that changes the operator between two nodes, skipping comments."""
        start, stop = self.code.span(left)[1], self.code.span(right)[0]
        pattern = "#.*|(" + r"\s+".join(map(re.escape, old.split())) + ")"
        for found in re.finditer(pattern, self.code.source.text[start:stop]):
            if found[1]:
                return self.splice(left, start + found.start(), start + found.end(), new, weight)
        return None

    # Edits to statements. Lines are given without the statement's indentation.

    def render(self, lines: Sequence[str], indent: str | None = None) -> str:
        """Join lines, using the file's line ending and by default the statement's indentation."""
        indent = self.code.indent(self.statement) if indent is None else indent
        newline = self.code.source.newline
        return "".join(f"{indent}{line}{newline}" if line else newline for line in lines)

    def indented(self, *lines: str) -> list[str]:
        """Return the lines, indented by one more level."""
        return [f"{self.code.indent_unit}{line}" if line else line for line in lines]

    def insert(self, lines: Sequence[str], weight: float, after: bool = False) -> Edit | None:
        """Return an edit that inserts lines before or after the statement."""
        if after:
            return self.insert_at(last_line(self.statement) + 1, self.render(lines), weight)
        line = first_line(self.statement)
        while line > 1 and self.code.source.lines[line - 2].lstrip().startswith("#"):
            line -= 1  # A comment stays with the statement that it is about.
        return self.insert_at(line, self.render(lines), weight)

    def insert_at(self, line: int, text: str, weight: float) -> Edit | None:
        """Return an edit that inserts whole lines before `line`, which may be past the end."""
        summary = f"insert `{' '.join(text.split())}`"
        start = self.code.line_start(line)
        if start and self.code.source.text[start - 1] not in "\r\n":
            text = self.code.source.newline + text.rstrip("\r\n")
        return Edit((Span(start, start, text),), weight, summary) if weight > 0 else None

    def insertion_points(self) -> Iterator[bool]:
        """Yield the values of `after` with which `insert` may be called.

        Only a block's last statement offers the point after it, so no point is offered twice.
        """
        if self.in_body:
            yield False
            last = self.code.block(self.statement)[-1] is self.statement
            if last and not isinstance(self.statement, JUMPS):
                yield True

    def rewrite(
        self, first: Statement, last: Statement, text: str, weight: float, summary: str
    ) -> Edit | None:
        """Return an edit that replaces all lines of the statements from `first` to `last`."""
        start = self.code.line_start(first_line(first))
        stop = self.code.line_start(last_line(last) + 1)
        if self.code.source.text[stop - 1] not in "\r\n":
            text = text.rstrip("\r\n")
        return Edit((Span(start, stop, text),), weight, summary) if weight > 0 else None


def header_lines(statement: Statement) -> range:
    """Return the statement's own line numbers, excluding its nested blocks."""
    blocks = getattr(statement, "body", None) or [
        c.pattern for c in getattr(statement, "cases", ())
    ]
    last = max(first_line(blocks[0]) - 1, statement.lineno) if blocks else last_line(statement)
    return range(first_line(statement), last + 1)


def call_arguments(call: ast.Call) -> list[Item]:
    """Return the positional and keyword arguments, in source order."""
    items: list[Item] = [*call.args, *call.keywords]
    return sorted(items, key=lambda item: (item.lineno, item.col_offset))


def add_item(
    site: Site, whole: ast.expr, items: Sequence[Item], after: Item | None, text: str, weight: float
) -> Edit | None:
    """Return an edit that adds to a comma-separated list, after `after` or else at the start.

    The new item gets its own line if the other items have theirs.
    """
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


def remove_item(site: Site, items: Sequence[Item], item: Item, weight: float) -> Edit | None:
    """Return an edit that removes an item, and its comma, from a comma-separated list."""
    whole = site.parent(item)
    index = items.index(item)
    start, stop = _with_parentheses(site, whole, item)
    if items[index + 1 :]:
        stop = _with_parentheses(site, whole, items[index + 1])[0]
    elif index:
        start = _with_parentheses(site, whole, items[index - 1])[1]
    elif site.code.source.text[stop:].lstrip()[:1] != ")" or isinstance(item, ast.GeneratorExp):
        return None
    return site.splice(item, start, stop, "", weight, f"drop `{site.code.single_line(item)}`")


def _with_parentheses(site: Site, whole: ast.AST, item: Item) -> tuple[int, int]:
    """Return the item's span, extended over any parentheses that only group it."""
    text = site.code.source.text
    start, stop = site.code.span(item)
    first, last = site.code.span(whole)
    if not isinstance(whole, ast.Tuple) or site.operand(whole) == site.text(whole):
        last -= 1  # Exclude the list's own closing bracket.
    while True:
        before, after = text[first:start].rstrip(), text[stop:last].lstrip()
        if not (before.endswith("(") and after.startswith(")")):
            return start, stop
        start, stop = first + len(before) - 1, last - len(after) + 1
