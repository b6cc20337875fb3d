"""Adding to and removing from a list of items that commas separate."""

import ast
from collections.abc import Sequence

from repairer.propose.templates.rule import Edit
from repairer.propose.templates.site import Site

Item = ast.expr | ast.keyword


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
