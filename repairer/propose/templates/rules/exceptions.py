"""Which exceptions are caught, and which are raised."""

import ast

from repairer.propose.templates import inference
from repairer.propose.templates.ingredients import can_say, defaults, familiarity
from repairer.propose.templates.rewriting import last_line
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.rules.null_checks import exits, raises
from repairer.propose.templates.scope import free_names
from repairer.propose.templates.site import Site

_COMMON = ("ValueError", "TypeError", "KeyError", "IndexError", "AttributeError", "OSError")
_HIDES = "The patch catches an exception and carries on, which may hide its cause."


def _escaped(site: Site, first: int, last: int) -> list[str]:
    """The exceptions that came out of these lines, by names that the file can use."""
    errors = site.clues.errors(site.scope.path, range(first, last + 1))
    return list(
        dict.fromkeys(
            error.kind
            for error in errors
            if site.knows(error.kind) and error.kind != "RecursionError"
        )
    )


@rule(ast.ExceptHandler, prior=0.4, precision=0.85)
def caught_type(site: Site, node: ast.ExceptHandler) -> Edits:
    if node.type is None:
        return
    listed = [site.code.flat(each) for each in getattr(node.type, "elts", [node.type])]
    attempt = site.parent(node)
    escaped = _escaped(site, getattr(attempt, "lineno", 0), node.lineno - 1)
    for name, weight in (dict.fromkeys(_COMMON, 0.015) | dict.fromkeys(escaped, 1)).items():
        if name not in listed:
            yield site.replace(node.type, f"({', '.join([*listed, name])})", weight)
            yield site.replace(node.type, name, weight / 2 / len(listed))
    for dropped in listed if listed[1:] else ():
        yield site.replace(node.type, ", ".join(name for name in listed if name != dropped), 0.05)


@rule(ast.Raise, prior=0.3, precision=0.85)
def raised_type(site: Site, node: ast.Raise) -> Edits:
    named = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
    if named is None or not inference.dotted(named):
        return
    owner = inference.dotted(named).rpartition(".")[0]
    for name, weight in (
        dict.fromkeys(_COMMON, 0.01) | dict.fromkeys(site.clues.awaited, 1)
    ).items():
        if site.knows(name) or owner:
            yield site.replace(named, name if site.knows(name) else f"{owner}.{name}", weight)


def _attempts(site: Site, node: ast.stmt, handlers: list[tuple[str, list[str], float]]) -> Edits:
    lines = site.code.lines_of(node)
    if lines and site.in_body and len(lines) <= 12:
        for caught, body, weight in handlers:
            text = site.render(
                ["try:", *site.nested(*lines), f"except {caught}:", *site.nested(*body)]
            )
            yield site.rewrite(node, node, text, weight, f"on `{caught}`, `{body[0]}`")


@rule(ast.stmt, prior=0.2, precision=0.75)
def convert_exception(site: Site, node: ast.stmt) -> Edits:
    """An escaping exception becomes the one that callers expect, or is handled as elsewhere."""
    handlers = []
    for kind in _escaped(
        site, node.lineno, node.lineno if hasattr(node, "body") else last_line(node)
    ):
        if site.clues.awaited:
            handlers += [
                (f"{kind} as error", [f"{text} from error"], w) for text, w in raises(site)
            ]
        for other in site.code.every(ast.ExceptHandler):
            body = [
                line for each in other.body for line in site.code.lines_of(each) or ["", ""] * 3
            ]
            needs = [name for each in other.body for name in free_names(each) if name != other.name]
            if (
                len(body) <= 4
                and isinstance(other.body[-1], ast.Raise)
                and can_say(site, needs, site.variables())
            ):
                caught = f"{kind} as {other.name}" if other.name else kind
                handlers.append((caught, body, familiarity(site, [other]) * 0.5))
    return _attempts(site, node, handlers)


@rule(ast.stmt, prior=0.03, precision=0.35, warning=_HIDES)
def catch_exception(site: Site, node: ast.stmt) -> Edits:
    bodies = (
        [option for option in exits(site)[:8] if not option[0].startswith("raise")]
        if site.errors
        else []
    )
    if isinstance(node, ast.Assign):
        target = site.code.flat(node.targets[0])
        bodies += [
            (f"{target} = {text}", weight)
            for text, weight in defaults(site, site.types(node.value))
        ]
    bodies.append(("pass", 1))
    escaped = _escaped(site, node.lineno, node.lineno if hasattr(node, "body") else last_line(node))
    return _attempts(
        site, node, [(kind, [body], weight) for kind in escaped for body, weight in bodies]
    )
