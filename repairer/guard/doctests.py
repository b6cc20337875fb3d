"""Combines one version of a module with the doctests of another, so that each can be run."""

import ast

from repairer.guard.inline_tests import docstring_owners, examples_in
from repairer.python.source import Source, load_source, span


def with_examples_of(other: bytes, data: bytes) -> bytes | None:
    """Return the module `data`, with the docstrings of `other` wherever their examples differ.

    Returns None if that does not give valid Python.
    """
    source, donor = load_source(data), load_source(other)
    if source.tree is None or donor.tree is None:
        return None
    theirs = dict(docstring_owners(donor.tree))
    edits = []
    for name, owner in dict(docstring_owners(source.tree)).items():
        if name in theirs and _examples(owner) != _examples(theirs[name]):
            given = _docstring_lines(theirs[name])
            edits.append((_docstring_lines(owner), donor.lines[given]))
    lines = list(source.lines)
    for place, replacement in sorted(edits, key=lambda edit: -edit[0].start):
        lines[place] = replacement
    try:
        combined = source.encode("".join(lines)) if edits else data
    except UnicodeEncodeError:
        return None
    return combined if Source(combined).tree else None


_Owner = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def _examples(owner: _Owner) -> object:
    return examples_in(ast.get_docstring(owner, clean=False) or "")


def _docstring_lines(owner: _Owner) -> slice:
    """Return the indexes of the docstring's lines, or the empty slice where one would go."""
    if not owner.body:
        return slice(0, 0)
    first = span(owner.body[0])
    has_one = ast.get_docstring(owner, clean=False) is not None
    return slice(first.start - 1, (first.stop if has_one else first.start) - 1)
