"""The user's commands, and the files that are part of them."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

_INTERPRETER = re.compile(r"(ba|da|z)?sh|python[\d.]*|node|perl|ruby|source|\.")
_SETTINGS_OPTION = re.compile(r"-[cf]|--(config(-file)?|rcfile|file|project|require|import)")
_PYTHON_RUNNER = re.compile(r"\b(pytest|unittest|manage\.py|nose2?)\b")
# A tool's way of checking, and its way of fixing.
_FIXING = [
    (re.compile(pattern), fixing)
    for pattern, fixing in (
        (r"\b(ruff check|eslint)\b", r"\1 --fix"),
        (r"\b((?:ruff format|black|isort|cargo fmt)\b[^;&|]*?) --check(?:-only)?\b", r"\1"),
        (r"\b(prettier\b[^;&|]*?) --check\b", r"\1 --write"),
    )
]


@dataclass(frozen=True)
class Commands:
    test: str | None = None
    checks: tuple[str, ...] = ()
    build: str | None = None
    format: str | None = None
    reset: str | None = None

    @cached_property
    def any(self) -> bool:
        """Whether more than pytest has a say."""
        return bool(self.test or self.checks or self.build or self.format)

    @property
    def compile_code(self) -> bool:
        """Whether an edit to native source reaches the code that the tests run."""
        return bool(self.build or (self.test and not _PYTHON_RUNNER.search(self.test)))

    @property
    def summary(self) -> str:
        named = [("Build", self.build), ("Tests", self.test), *(("Check", c) for c in self.checks)]
        return "\n".join(f"{role}: {command}" for role, command in named if command)

    @property
    def fixers(self) -> list[str]:
        """The checks that can mend what they find, told to do so."""
        return [rule.sub(way, c) for rule, way in _FIXING for c in self.checks if rule.search(c)]

    @cached_property
    def own_files(self) -> frozenset[str]:
        """Scripts and settings that they name, and modules that would hide what they run."""
        every = filter(None, (self.test, self.build, self.format, self.reset, *self.checks))
        return frozenset(posixpath.normpath(path) for each in every for path in _named(each))


def _named(command: str) -> Iterator[str]:
    for part in re.split(r"[;&|\n]+", command):
        try:
            words = shlex.split(part)
        except ValueError:
            words = part.split()
        words = [w for word in words for w in (word.split("=", 1) if word[:1] == "-" else [word])]
        program = next((word for word in words if "=" not in word), "")
        if "/" in program:
            yield program
        for word, following in pairwise(words):
            if word == "-m":
                module = following.replace(".", "/")
                yield from (f"{module}.py", f"{module}/__init__.py", f"{module}/__main__.py")
            elif _is_followed_by_own_file(word) and not following.endswith((".c", ".cc", ".cpp")):
                yield following


def _is_followed_by_own_file(word: str) -> bool:
    return bool(_SETTINGS_OPTION.fullmatch(word) or _INTERPRETER.fullmatch(word.rpartition("/")[2]))
