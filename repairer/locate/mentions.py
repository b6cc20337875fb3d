"""The names and words that the failing tests use."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from repairer.locate.evidence import Evidence, FailingTest
from repairer.python.source import load_source

IDENTIFIER = re.compile(r"[^\W\d]\w*")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_KEYWORD = re.compile(r"[(,]\s*(\w+)=(?!=)")
_MOST_TESTS = 20  # More failures than this repeat the same names.
_STEM = 5  # Letters enough to match `parse` with `parsing`, and few unrelated words.


@dataclass(frozen=True)
class MentionedNames:
    names: frozenset[str]  # Identifiers in the tests' code and in their failures.
    options: frozenset[str]  # The keywords of their calls.
    title_words: frozenset[str]  # Stems of the words in the tests' own names.
    file_words: frozenset[str]  # Stems of the words in their files' names.


def words(name: str) -> frozenset[str]:
    """The stems of the words in a snake-case or camel-case name."""
    return frozenset(word.lower().removesuffix("s")[:_STEM] for word in _WORD.findall(name))


def mentions(evidence: Evidence) -> MentionedNames:
    names: set[str] = set()
    options: set[str] = set()
    title_words: set[str] = set()
    file_words: set[str] = set()
    for test in evidence.failing[:_MOST_TESTS]:
        path, _, title = test.id.partition("[")[0].partition("::")
        title_words |= words(title)
        file_words |= words(path.rpartition("/")[2].removesuffix(".py"))
        for text in (test.failure.message, *code_of_test(evidence, test)):
            names.update(IDENTIFIER.findall(text))
            options.update(_KEYWORD.findall(text))
    return MentionedNames(
        frozenset(names),
        frozenset(options),
        frozenset(title_words - {"test"}),
        frozenset(file_words - {"test"}),
    )


def code_of_test(evidence: Evidence, test: FailingTest) -> Iterator[str]:
    """The text of the test's function, decorators included, and of its helpers that failed."""
    path, *qualname = test.id.partition("[")[0].split("::")
    frames = [f for f in test.failure.frames if not evidence.is_editable_line(f.path, f.line)]
    for each in dict.fromkeys([path, *(frame.path for frame in frames)]):
        if not each.endswith(".py") or each not in evidence.files:
            continue
        source = load_source(evidence.files[each])
        found = [source.function_at(frame.line) for frame in frames if frame.path == each]
        found += [f for f in source.functions if each == path and f.qualname == ".".join(qualname)]
        for function in dict.fromkeys(filter(None, found)):
            yield "".join(source.lines[function.first_line - 1 : function.last_line])
