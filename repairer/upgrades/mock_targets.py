"""Points a mock at a function's replacement. Its target is a string, which no import resolves."""

import ast
from collections.abc import Iterator

from repairer.patch.patch import Files
from repairer.propose.templates.rewriting import Span
from repairer.python.source import unparse
from repairer.upgrades.names import FileNames, last_part
from repairer.upgrades.rewriting import Rewritten

_MOCKING = ("patch", "setattr")


def with_new_mock_targets(files: Files, path: str, old: str, new: str) -> Rewritten:
    """Return the file with its mocks of `old` moved to `new`, which the project now calls."""
    names = FileNames(files, path)
    code, spans = names.code, list(_edits(names, old, new))
    lines = [code.line_at(span.start) for span in spans]
    return Rewritten(code.edited(spans), lines, [])


def _edits(names: FileNames, old: str, new: str) -> Iterator[Span]:
    code = names.code
    for node in names.nodes:
        match node:
            case ast.Call(callee, [ast.Constant(str(target)) as written, *_]):
                is_mock = last_part(unparse(callee)) in _MOCKING
                if is_mock and (text := _new_target(target, old, new, names)):
                    yield Span(*code.span(written), code.text(written).replace(target, text))


def _new_target(target: str, old: str, new: str, names: FileNames) -> str | None:
    if f".{target}".endswith(f".{old}"):  # Wherever its module is imported, that is one object.
        return new
    module, _, word = target.rpartition(".")
    path = names.path_of_module(module) if word == last_part(old) else None
    if path is None:
        return None
    user = FileNames(names.files, path)
    if user.is_bound(word, user.code.tree):
        return None
    imported = (each for each in user.visible_bindings(user.code.tree) if each.target == new)
    through_module = new if new in user.references.values() else None
    return next((f"{module}.{each.name}" for each in imported), through_module)
