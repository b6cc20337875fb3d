"""Tells the project's own words and numbers from those that only a test's data explains."""

import ast
import builtins
import keyword
import re
import string
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import islice

from repairer.python.source import Source, load_source
from repairer.verification.assessment.changed_code import ChangedFile, expressions, statements
from repairer.verification.assessment.target_values import literal_value

_COMMON_NUMBERS = (-1, 0, 1)
_MIN_NAME_CHARS = 3  # Shorter names are variables such as `i`, which explain no string.
_MAX_SYMBOL_CHARS = 3
_MAX_SEARCHED_FILES = 20
_WORD = re.compile(r"[^\W_]+")
_NAME_PART = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z0-9]+(?![a-z])")
# In a regular expression or a format: escapes, ranges, flags, groups' names, counts and fields.
_PATTERN_SYNTAX = re.compile(r"\\.|\[[^\]]*\w-\w[^\]]*\]|\(\?P<\w+>|\(\?[a-zA-Z]+|\{[^{}]*\}")
_BUILT_IN_TYPES = (str, bytes, list, dict, set, int, float)


class Familiarity(IntEnum):
    """How far a constant belongs to the code, as opposed to a test's data."""

    FOREIGN = 0  # Nothing in the project explains it.
    KNOWN = 1  # The project's code or Python has its words, or a target is named after them.
    ORDINARY = 2  # The changed file had this very string, or it is an edge case or a symbol.


def words_in(text: str | bytes) -> list[str]:
    """Return the runs of letters and digits in lower case, without a pattern's syntax."""
    return _WORD.findall(_PATTERN_SYNTAX.sub(" ", as_text(text)).lower())


def as_text(text: str | bytes) -> str:
    return text.decode("latin-1") if isinstance(text, bytes) else text


class Vocabulary:
    """The names and strings in a project's code. Comments and docstrings quote data, so not those.

    `modules` holds the contents of the project's other modules.
    """

    def __init__(
        self, files: Sequence[ChangedFile], modules: Sequence[bytes], test_names: Iterable[str]
    ) -> None:
        self._files = files
        self._modules = modules
        self._test_words = {word for name in test_names for word in _parts_of(name)} - {"test"}

    def familiarity(self, value: object) -> Familiarity:
        """Return the familiarity of a string or a number. Anything else is ordinary."""
        if isinstance(value, str | bytes):
            return self._of_text(as_text(value))
        if not isinstance(value, int | float) or value in _COMMON_NUMBERS:
            return Familiarity.ORDINARY
        is_known = value == 2 or self.had_constant(abs(value))
        return Familiarity.KNOWN if is_known else Familiarity.FOREIGN

    def had_constant(self, value: object) -> bool:
        """Return whether the changed functions had this very constant."""
        return value in self._constants

    def _of_text(self, text: str) -> Familiarity:
        if text.lower() in self._local_strings or text in ("0", "1") or _is_alphabet(text):
            return Familiarity.ORDINARY
        words = words_in(text)
        if not words:
            if len(set(text)) <= 1 or _PATTERN_SYNTAX.search(text):
                return Familiarity.ORDINARY
            return Familiarity.KNOWN if len(text) <= _MAX_SYMBOL_CHARS else self._of_term(text)
        if re.search(r"\w\s+\w", text):  # Ordinary words can still make up a test's phrase.
            return self._of_term(text.lower())
        return min(map(self._of_term, words))

    def _of_term(self, term: str) -> Familiarity:
        if term in self._local_terms or term in _python_terms():
            return Familiarity.KNOWN
        if len(term) == 1:
            return Familiarity.FOREIGN
        encoded = term.encode(errors="replace")
        modules = islice((m for m in self._modules if encoded in m.lower()), _MAX_SEARCHED_FILES)
        is_known = term in self._test_words or any(term in _terms(load_source(m)) for m in modules)
        return Familiarity.KNOWN if is_known else Familiarity.FOREIGN

    @cached_property
    def _local_strings(self) -> set[str]:
        return {text for file in self._files for text in _strings(file.old)}

    @cached_property
    def _local_terms(self) -> set[str]:
        """What the changed files had, and the names that the patch gives to things."""
        terms = {term for file in self._files for term in _terms(file.old)}
        return terms.union(*(_names(file.new) for file in self._files))

    @cached_property
    def _constants(self) -> set[object]:
        return {
            node.value
            for file in self._files
            for statement in statements(file.old)
            if statement.lineno in file.old_function_lines | file.removed_lines
            for node in expressions(statement)
            if isinstance(node, ast.Constant)
        }


@lru_cache(maxsize=64)
def _strings(source: Source) -> set[str]:
    nodes = (node for statement in statements(source) for node in expressions(statement))
    values = (literal_value(n) for n in nodes if isinstance(n, ast.Constant | ast.JoinedStr))
    return {as_text(value).lower() for value in values if isinstance(value, str | bytes)}


@lru_cache(maxsize=64)
def _terms(source: Source) -> set[str]:
    """Return the file's names and strings, and the words in those that are not prose."""
    words = (word for text in _strings(source) if " " not in text for word in words_in(text))
    return {*_strings(source), *(word for word in words if len(word) > 1), *_names(source)}


def _names(source: Source) -> set[str]:
    names = {
        name
        for node in ast.walk(source.tree or ast.Pass())
        for field in ("id", "attr", "name", "arg")
        if isinstance(name := getattr(node, field, None), str)
    }
    return {part for name in names for part in _parts_of(name) if len(part) >= _MIN_NAME_CHARS}


@lru_cache
def _python_terms() -> set[str]:
    members = (name for kind in _BUILT_IN_TYPES for name in dir(kind))
    return {name.strip("_").lower() for name in (*keyword.kwlist, *dir(builtins), *members)}


def _is_alphabet(text: str) -> bool:
    """Return whether the text lists a class of characters, such as the octal digits."""
    return len(text) >= len(string.octdigits) and text[: len(string.octdigits)] in string.printable


def _parts_of(name: str) -> Iterator[str]:
    yield from words_in(name)
    yield from map(str.lower, _NAME_PART.findall(name))
