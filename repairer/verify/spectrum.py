"""Which tests run which lines. A set of lines is the bits of one integer."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from repairer.patch.model import Files, Patch
from repairer.python.source import Function, load_source

Masks = Mapping[str, int]


class Spectrum:
    def __init__(self, lines_by_test: Mapping[str, Mapping[str, str]]) -> None:
        # Most tests that touch a file run the very same lines of it.
        self._tests: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for test, lines in lines_by_test.items():
            for path, mask in lines.items():
                self._tests[path][mask].append(test)
        self._counts: dict[str, Counter[int]] = {}

    def covering(self, masks: Masks) -> set[str]:
        return {
            test
            for path, wanted in masks.items()
            for mask, tests in self._tests.get(path, {}).items()
            if int(mask, 16) & wanted
            for test in tests
        }

    def count(self, path: str, line: int) -> int:
        if path not in self._counts:
            counts: Counter[int] = Counter()
            for mask, tests in self._tests.get(path, {}).items():
                for covered in _bits(mask):
                    counts[covered] += len(tests)
            self._counts[path] = counts
        return self._counts[path][line]


def as_lines(masks: Mapping[str, str]) -> dict[str, frozenset[int]]:
    return {path: frozenset(_bits(mask)) for path, mask in masks.items()}


def overlaps(lines: Mapping[str, str], masks: Masks) -> bool:
    return any(int(lines.get(path, "0"), 16) & mask for path, mask in masks.items())


def changed_functions(patch: Patch, files: Files) -> Masks | None:
    """The body of each function that the patch touches; None if it touches anything else."""
    masks: dict[str, int] = defaultdict(int)
    for change in patch.changes:
        if change.kind != "edit" or not change.path.endswith(".py"):
            return None
        source = load_source(files[change.path])
        for hunk in change.hunks:
            function = source.function_at(hunk.start + 1 if hunk.removed else hunk.start)
            if function is None or hunk.stop > function.last_line:
                return None
            masks[change.path] |= body_mask(function)
    return masks


def body_mask(function: Function) -> int:
    return (2 << function.last_line) - (1 << function.node.body[0].lineno)


def _bits(mask: str) -> Iterator[int]:
    return (line for line, bit in enumerate(reversed(f"{int(mask, 16):b}")) if bit == "1")
