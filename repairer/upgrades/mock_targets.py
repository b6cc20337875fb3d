"""Points a mock at a function's replacement. Its target is a string, which no import resolves."""

import ast
from collections.abc import Iterator

from repairer.propose.templates.rewriting import Span
from repairer.python.source import unparse
from repairer.upgrades.names import FileNames, last_part

_MOCKING = ("patch", "setattr")


def retargeted(names: FileNames, old: str, new: str) -> Iterator[Span]:
    """Yield the edits for the mocks of `old`, in a project whose code now calls `new`."""
    for node in names.nodes:
        match node:
            case ast.Call(callee, [ast.Constant(str(target)) as written, *_]):
                if last_part(unparse(callee)) in _MOCKING and (
                    text := _new_target(target, old, new, names)
                ):
                    yield Span(
                        *names.code.span(written), names.code.text(written).replace(target, text)
                    )


def _new_target(target: str, old: str, new: str, names: FileNames) -> str | None:
    if f".{target}".endswith(f".{old}"):  # Wherever its module is imported, that is one object.
        return new
    module, _, word = target.rpartition(".")
    path = names.path_of(ast.ImportFrom(module, [], 0)) if word == last_part(old) else None
    if path is None:
        return None
    user = FileNames(names.files, path)
    if user.is_bound(word, user.code.tree):
        return None
    imported = (each for each in user.visible_bindings(user.code.tree) if each.target == new)
    through_module = new if new in user.references.values() else None
    return next((f"{module}.{each.name}" for each in imported), through_module)
