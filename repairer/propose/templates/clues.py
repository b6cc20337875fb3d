"""What the failures say about the fix."""

import ast
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import cached_property
from textwrap import dedent

from repairer.locate.evidence import Evidence
from repairer.locate.mentions import code_of_test, mentions
from repairer.propose.templates.code import expression
from repairer.python.source import parse
from repairer_sandboxes.reports import Failure, Frame

_MOST_TESTS = 8  # Further failures repeat the first ones' clues.
_LONGEST_COMPARED = 2000  # Characters. Comparing two texts takes quadratic time.
_LONGEST_LITERAL = 80
_MOST_LITERALS = 30
_AWAITED = re.compile(r"(?:raises|assertRaises\w*)\(\s*\(?(?:\w+\.)*([A-Z]\w*)")
_NOT_RAISED = re.compile(r"DID NOT RAISE|\w+ not raised")
_TOKEN = re.compile(r"\w+|.", re.DOTALL)
_VERDICTS = ("AssertionError", "Failed", "Timeout", "Crash", "")


class Clues:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self._tests = evidence.failing[:_MOST_TESTS]
        self.failures = [test.failure for test in self._tests]
        self.hangs = any(failure.kind in ("Timeout", "RecursionError") for failure in self.failures)
        self.not_raised = any(_NOT_RAISED.search(failure.message) for failure in self.failures)

    def frames(self, path: str, lines: range) -> Iterator[tuple[Failure, Frame]]:
        for failure in self.failures:
            yield from ((failure, f) for f in failure.frames if f.path == path and f.line in lines)

    def errors(self, path: str, lines: range) -> list[Failure]:
        """The exceptions, other than failed assertions, that passed through these lines."""
        found = {id(failure): failure for failure, _ in self.frames(path, lines)}
        return [failure for failure in found.values() if failure.kind not in _VERDICTS]

    @cached_property
    def names(self) -> frozenset[str]:
        """The identifiers in the failing tests and their messages."""
        return mentions(self.evidence).names

    @cached_property
    def _test_code(self) -> list[str]:
        texts = (text for test in self._tests for text in code_of_test(self.evidence, test))
        return list(dict.fromkeys(texts))

    @cached_property
    def awaited(self) -> list[str]:
        """The exceptions that the failing tests expect."""
        return list(dict.fromkeys(_AWAITED.findall("".join(self._test_code))))

    @cached_property
    def awaited_messages(self) -> list[str]:
        """The text that those exceptions should hold."""
        keywords = (node for node in self._test_nodes if isinstance(node, ast.keyword))
        patterns = [getattr(k.value, "value", None) for k in keywords if k.arg == "match"]
        return [re.sub(r"\\(\W)|^\^|\$$", r"\1", p) for p in patterns if isinstance(p, str)]

    @cached_property
    def _test_nodes(self) -> list[ast.AST]:
        trees = (parse(dedent(text)) for text in self._test_code)
        return [node for tree in trees if tree for node in ast.walk(tree)]

    @cached_property
    def compared(self) -> list[tuple[object, object]]:
        """Unequal values, in both orders, since either side of an assertion may be the expected."""
        pairs: list[tuple[object, object]] = []
        for left, _, right in filter(None, (failure.compared for failure in self.failures)):
            for one, other in _differing(value_of(left), value_of(right)):
                pairs += [pair for pair in ((one, other), (other, one)) if pair not in pairs]
        return pairs

    @cached_property
    def rewrites(self) -> list[tuple[str, str, str, str]]:
        """How one compared text becomes the other: (before, old, new, after) for each change."""
        texts = [(a, b) for a, b in self.compared if isinstance(a, str) and isinstance(b, str)]
        messages = [failure.message for failure in self.failures]
        found = [m[1] for m in (re.search(r"(?:Input|message): (.*)", m) for m in messages) if m]
        texts += [(str(value_of(said)), m) for said in found for m in self.awaited_messages]
        return list(dict.fromkeys(change for a, b in texts for change in _changes(a, b)))

    @cached_property
    def literals(self) -> list[object]:
        """Short numbers and strings from the assertions first, then from the tests' code."""
        values = [value for value, _ in self.compared]
        values += [node.value for node in self._test_nodes if isinstance(node, ast.Constant)]
        short = [v for v in values if type(v) in (int, float, str, bytes)]
        short = [v for v in short if len(repr(v)) <= _LONGEST_LITERAL]
        return list(dict.fromkeys(short))[:_MOST_LITERALS]


def value_of(text: str) -> object:
    """The value whose repr this is; the text itself if it is no literal."""
    try:
        return ast.literal_eval(expression(text[:_LONGEST_COMPARED]) or text[:0])
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return text[:_LONGEST_COMPARED]


def _differing(one: object, other: object) -> Iterator[tuple[object, object]]:
    """The two values, and the first parts of them that differ."""
    yield one, other
    if isinstance(one, dict) and isinstance(other, dict):
        one, other = list(one.items()), list(other.items())
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        for left, right in zip(one, other, strict=False):
            if left != right:
                yield from _differing(left, right)
                return


def _shared_start(one: str, other: str) -> int:
    shorter = min(len(one), len(other))
    return next((index for index in range(shorter) if one[index] != other[index]), shorter)


def _changes(old: str, new: str) -> Iterator[tuple[str, str, str, str]]:
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    middle, new_middle = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(middle) + len(new_middle) <= _LONGEST_LITERAL:
        yield old[:head][-3:], middle, new_middle, old[len(old) - tail :][:3]
    before, after = _TOKEN.findall(old), _TOKEN.findall(new)
    opcodes = SequenceMatcher(None, before, after).get_opcodes()
    for _, start, stop, new_start, new_stop in [op for op in opcodes if op[0] != "equal"][:4]:
        yield (
            "".join(before[:start])[-3:],
            "".join(before[start:stop]),
            "".join(after[new_start:new_stop]),
            "".join(before[stop:])[:3],
        )
