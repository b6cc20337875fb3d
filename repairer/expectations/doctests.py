"""Updates the expected output of doctest examples."""

import ast
import doctest
import re
from collections.abc import Iterator

from repairer.expectations.strings import CannotUpdate
from repairer.propose.templates.rewriting import Code, Span, apply_spans, load_code
from repairer.python.source import FunctionNode, Source
from repairer_sandboxes.messages import DoctestMismatch

_TRACEBACK = "Traceback (most recent call last):"
_END_OF_TEXT = re.compile(r"\"\"\"|'''")


def update_example(code: Code, mismatch: DoctestMismatch) -> Span:
    """Return the edit that makes an example expect its actual output. Raises CannotUpdate."""
    old, new = mismatch.expected.splitlines(), _new_output(mismatch)
    lines = code.source.lines
    first = _prompt_index(lines, mismatch) + len(mismatch.source.splitlines())
    if not new or first + len(old) > len(lines):
        raise CannotUpdate  # Without output, the example would check nothing.
    prompt = lines[first - 1]
    indent = re.sub(r"\S", " ", re.split(r">>>|\.\.\.", prompt)[0])
    if mismatch.path.endswith(".py"):
        new = _escaped(new, code, code.line_start(first))
    last = lines[first + len(old) - 1]
    end = len(last.rstrip("\r\n"))
    if mismatch.path.endswith(".py") and (closing := re.search(r"(\"{3}|'{3})\s*$", last)):
        end = closing.start()
    stop = code.line_start(first + len(old)) + end
    start = code.line_start(first) + len(prompt.rstrip("\r\n")) if old else stop
    return Span(start, stop, "".join(f"{code.source.newline}{indent}{line}" for line in new))


def _new_output(mismatch: DoctestMismatch) -> list[str]:
    old = mismatch.expected.splitlines()
    new = [line if line.strip() else "<BLANKLINE>" for line in mismatch.actual.splitlines()]
    if _TRACEBACK not in (*old[:1], *new):
        # A line with `...` stays as long as it matches.
        return [next((each for each in old if _matches(each, line)), line) for line in new]
    # Only the message of an expected exception may change.
    old_start, new_start = _exception_index(old), _exception_index(new)
    if old[old_start].partition(":")[0] != new[new_start].partition(":")[0]:
        raise CannotUpdate
    return old[:old_start] + new[new_start:]


def _matches(expected: str, actual: str) -> bool:
    has_text = bool(expected.strip(". "))
    return has_text and doctest.OutputChecker().check_output(expected, actual, doctest.ELLIPSIS)


def _exception_index(lines: list[str]) -> int:
    """Return the index of the line that names the exception of the last traceback."""
    headers = [index for index, line in enumerate(lines) if line == _TRACEBACK]
    for index in range(headers[-1] + 1, len(lines)) if headers else ():
        if lines[index][:1].isalpha():
            return index
    raise CannotUpdate


def _prompt_index(lines: list[str], mismatch: DoctestMismatch) -> int:
    """Return the index of the example's first line. doctest's own line number is only a hint."""
    prompt = f">>> {mismatch.source.splitlines()[0]}".replace("\\", "").strip()
    found = [i for i, line in enumerate(lines) if line.replace("\\", "").rstrip().endswith(prompt)]
    if not found:
        raise CannotUpdate
    return min(found, key=lambda index: abs(index + 1 - mismatch.line))


def _escaped(lines: list[str], code: Code, offset: int) -> list[str]:
    """Return the lines as they must be written in the string literal around this offset."""
    if any(map(_END_OF_TEXT.search, lines)):
        raise CannotUpdate
    for node in ast.walk(code.tree):
        is_around = isinstance(node, ast.Constant) and offset in range(*code.span(node))
        if is_around and re.match("[rR]", code.text(node)):
            return lines
    return [line.replace("\\", "\\\\") for line in lines]


def with_docstrings_of(source: Source, other: Source) -> bytes:
    """Return a module with the docstrings that another version has for the same definitions."""
    code, other_code = load_code(source), load_code(other)
    text_by_name = {name: other_code.text(node) for name, node in _docstrings(other_code.tree)}
    spans = [
        Span(*code.span(node), text_by_name[name])
        for name, node in _docstrings(code.tree)
        if name in text_by_name
    ]
    text = apply_spans(source.text, spans)
    return text.encode(source.encoding, errors="backslashreplace")


def _docstrings(parent: ast.AST, name: str = "") -> Iterator[tuple[str, ast.expr]]:
    """Yield each docstring with the qualified name of its owner."""
    if isinstance(parent, ast.Module | ast.ClassDef | FunctionNode):
        name += f".{getattr(parent, 'name', '')}"
        match parent.body:
            case [ast.Expr(ast.Constant(str()) as docstring), *_]:
                yield name, docstring
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, ast.expr):
            yield from _docstrings(node, name)
