"""Rules that change which exceptions are caught or raised."""

import ast

from repairer.propose.templates import inference
from repairer.propose.templates.ingredients import names_available, relevance
from repairer.propose.templates.rewriting import last_line
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.rules.edge_cases import raise_statements
from repairer.propose.templates.scope import free_names
from repairer.propose.templates.site import Site

_COMMON = ("ValueError", "TypeError", "KeyError", "IndexError", "AttributeError", "OSError")


def _escaped(site: Site, first: int, last: int) -> list[str]:
    """Return the exception classes that these lines raised, if the file can name them."""
    errors = site.clues.errors(site.scope.path, range(first, last + 1))
    kinds = dict.fromkeys(error.kind for error in errors)
    return [kind for kind in kinds if site.is_global(kind) and kind != "RecursionError"]


def _escaped_from(site: Site, node: ast.stmt) -> list[str]:
    """Return the exception classes that the statement raised, not counting its nested blocks."""
    return _escaped(site, node.lineno, node.lineno if hasattr(node, "body") else last_line(node))


@rule(ast.ExceptHandler, frequency=0.4, precision=0.85)
def caught_type(site: Site, node: ast.ExceptHandler) -> Edits:
    """Change which classes are caught: `except OSError` → `except (OSError, KeyError)`."""
    if node.type is None:
        return
    listed = [site.code.single_line(each) for each in getattr(node.type, "elts", [node.type])]
    try_statement = site.parent(node)
    escaped = _escaped(site, getattr(try_statement, "lineno", 0), node.lineno - 1)
    for name, weight in (dict.fromkeys(_COMMON, 0.015) | dict.fromkeys(escaped, 1)).items():
        if name not in listed:
            yield site.replace(node.type, f"({', '.join([*listed, name])})", weight)
            yield site.replace(node.type, name, weight / 2 / len(listed))
    if len(listed) == 1:
        return
    for dropped in listed:
        yield site.replace(node.type, ", ".join(name for name in listed if name != dropped), 0.05)


@rule(ast.Raise, frequency=0.3, precision=0.85)
def raised_type(site: Site, node: ast.Raise) -> Edits:
    """Raise another class: `raise KeyError(x)` → `raise ValueError(x)`."""
    named = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
    if named is None or not inference.dotted(named):
        return
    owner = inference.dotted(named).rpartition(".")[0]
    weights = dict.fromkeys(_COMMON, 0.01) | dict.fromkeys(site.clues.expected_exceptions, 1)
    for name, weight in weights.items():
        if site.is_global(name) or owner:
            yield site.replace(named, name if site.is_global(name) else f"{owner}.{name}", weight)


def _wrap_in_try(site: Site, node: ast.stmt, handlers: list[tuple[str, list[str], float]]) -> Edits:
    """Yield an edit that puts the statement in a `try`, for each (caught, body, weight)."""
    lines = site.code.lines_of(node)
    if lines and site.in_body and len(lines) <= 12:
        for caught, body, weight in handlers:
            text = site.render(
                ["try:", *site.indented(*lines), f"except {caught}:", *site.indented(*body)]
            )
            yield site.rewrite(node, node, text, weight, f"on `{caught}`, `{body[0]}`")


# Wherever a test expects an exception, this passes by converting any crash into it.
@rule(
    ast.stmt,
    frequency=0.2,
    precision=0.75,
    warning="It converts an exception, which may hide the fault that raised it.",
)
def convert_exception(site: Site, node: ast.stmt) -> Edits:
    """Re-raise an exception as the one that the tests expect, or as the file does elsewhere.

    `g(x)` → `try: g(x)` with `except KeyError as error: raise ValueError(...) from error`.
    """
    handlers = []
    for kind in _escaped_from(site, node):
        if site.clues.expected_exceptions:
            for text, weight in raise_statements(site):
                handlers.append((f"{kind} as error", [f"{text} from error"], weight))
        for other in site.code.find_all(ast.ExceptHandler):
            if body := _reusable_body(site, other):
                caught = f"{kind} as {other.name}" if other.name else kind
                handlers.append((caught, body, relevance(site, [other]) * 0.5))
    return _wrap_in_try(site, node, handlers)


def _reusable_body(site: Site, handler: ast.ExceptHandler) -> list[str] | None:
    """Return the lines of a short handler that ends in `raise`, if they would work at the site."""
    if not isinstance(handler.body[-1], ast.Raise):
        return None
    body: list[str] = []
    for statement in handler.body:
        lines = site.code.lines_of(statement)
        needs = [name for name in free_names(statement) if name != handler.name]
        if not lines or not names_available(site, needs, site.variables()):
            return None
        body += lines
    return body if len(body) <= 4 else None
