"""The rows of the report's table of old and new expected values."""

from collections.abc import Iterator, Mapping, Sequence

from repairer.expectations.values import ValueUpdate
from repairer.patch.patch import Files, Patch, split_lines
from repairer.propose.templates.rewriting import Span, apply_spans
from repairer.python.source import load_source
from repairer.record.changes import ChangedExpectation
from repairer.text import shorten

_WHOLE_CHARS = 120  # Of longer values, only the part that differs is shown.
_CONTEXT_CHARS = 20
_MAX_CHARS = 400


def rows_of_updates(
    updates: Sequence[tuple[str, ValueUpdate]],
    files: Files,
    spans_by_path: Mapping[str, Sequence[Span]],
) -> Iterator[ChangedExpectation]:
    """Yield a row for each test's update. `spans_by_path` holds all of the edits, in order."""
    for test, update in dict.fromkeys(updates):
        path, span = min(update.edits)
        earlier = (each for each in spans_by_path[path] if each < span)
        text = apply_spans(load_source(files[path]).text[: span.start], earlier)
        line = text.count("\n") + 1 + span.text.startswith(("\n", "\r\n"))
        yield ChangedExpectation(test, *_differing_parts(update.old, update.new), path, line)


def rows_of_patch(patch: Patch, files: Files) -> Iterator[ChangedExpectation]:
    """Yield a row for each hunk of a patch that a model or a snapshot plugin wrote."""
    for change in patch.changes:
        data = files.get(change.path, b"")
        shift = 0
        for hunk in change.hunks:
            removed = b"".join(split_lines(data)[hunk.start : hunk.stop]).decode(errors="replace")
            old, new = _differing_parts(" ".join(removed.split()), " ".join(hunk.text.split()))
            owner = _owner(change.path, data, hunk.start + 1)
            yield ChangedExpectation(owner, old, new, change.path, hunk.start + shift + 1)
            shift += hunk.added - hunk.removed


def _owner(path: str, data: bytes, line: int) -> str:
    """Return the name of the test or the syrupy entry that holds the line, or else the path."""
    if path.endswith(".py"):
        function = load_source(data).function_at(line)
        return "::".join([path, *function.qualname.split(".")]) if function else path
    names = [each for each in split_lines(data)[:line] if each.startswith(b"# name: ")]
    return names[-1].removeprefix(b"# name: ").strip().decode(errors="replace") if names else path


def _common_length(one: str, other: str) -> int:
    """Return how many characters the two texts begin with alike."""
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _differing_parts(old: str, new: str) -> tuple[str, str]:
    if max(len(old), len(new)) <= _WHOLE_CHARS:
        return old, new
    same_start = _common_length(old, new)
    same_end = _common_length(old[same_start:][::-1], new[same_start:][::-1])
    head, tail = max(same_start - _CONTEXT_CHARS, 0), max(same_end - _CONTEXT_CHARS, 0)

    def part(text: str) -> str:
        middle = shorten(text[head : len(text) - tail], _MAX_CHARS)
        return f"{'…' if head else ''}{middle}{'…' if tail else ''}"

    return part(old), part(new)
