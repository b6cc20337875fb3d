"""The user's commands, and the files that are part of them."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, pairwise

_Call = tuple[str, list[str]]  # The folder that a program starts in, and its words.

_INTERPRETER = re.compile(r"(ba|da|z)?sh|python[\d.]*|node|perl|ruby|source|\.")
_RUNS_NO_SCRIPT = ("-m", "-c", "-n", "--check")
_TAKES_A_VALUE = re.compile(r"-[XWr]|-[a-z]*o|--(require|import)")
_BEFORE_A_PROGRAM = re.compile(
    r"\w+=.*|-.*|[\d.]+[smh]?|[{!]|env|exec|time|timeout|nice|xvfb-run|npx|run"
    r"|uv|poetry|pdm|pipenv|hatch"
)
_BUILDS_NOTHING = re.compile(r"python[\d.]*|node|jest|vitest|mocha|cd|export")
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
    has_report: bool = False  # The test command says how each test ended.
    config_files: tuple[str, ...] = ()  # Scripts and settings that the project's own command uses.

    @cached_property
    def any(self) -> bool:
        """Whether more than pytest has a say."""
        return bool(self.test or self.checks or self.build or self.format)

    @property
    def compile_code(self) -> bool:
        """Whether an edit to native source reaches the code that the tests run."""
        if self.build or not self.test or _PYTHON_RUNNER.search(self.test):
            return bool(self.build)
        programs = (posixpath.basename(words[0]) for _, words in _calls(self.test))
        return not all(map(_BUILDS_NOTHING.fullmatch, programs))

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
        """Scripts and settings that they name, and modules that they run."""
        return frozenset(self.config_files).union(
            posixpath.normpath(posixpath.join(base, path))
            for directory, words in self._calls
            for path in _named(words)
            for base in ("", directory)  # A `cd` may have ended with its subshell.
        )

    @cached_property
    def programs(self) -> frozenset[str]:
        """Their names as modules: a new module of such a name would be run in a tool's place."""
        names = {posixpath.basename(words[0]) for _, words in self._calls}
        names.update(b for _, words in self._calls for a, b in pairwise(words) if a == "-m")
        return frozenset(name.partition(".")[0].replace("-", "_") for name in names)

    @cached_property
    def _calls(self) -> list[_Call]:
        every = filter(None, (self.test, self.build, self.format, self.reset, *self.checks))
        return [call for command in every for call in _calls(command)]


def _calls(command: str, directory: str = "") -> Iterator[_Call]:
    for part in re.split(r"[;&|\n()]+", command):
        try:
            words = shlex.split(part)
        except ValueError:
            words = [word.strip("'\"") for word in part.split()]
        words = list(dropwhile(_BEFORE_A_PROGRAM.fullmatch, words))
        if len(words) > 2 and words[0].endswith("sh") and re.fullmatch(r"-\w*c", words[1]):
            inner = list(_calls(" ".join(words[2:]), directory))
            directory = inner[-1][0] if inner else directory
            yield from inner
        elif words:
            if words[0] == "cd":
                directory = posixpath.join(directory, words[-1])
            yield directory, words


def _named(words: list[str]) -> Iterator[str]:
    words = [w for word in words for w in (word.split("=", 1) if word[:1] == "-" else [word])]
    if "/" in words[0]:
        yield words[0]
    for index, (word, following) in enumerate(pairwise(words)):
        if word == "-m":
            module = following.replace(".", "/")
            yield from (f"{module}.py", f"{module}/__init__.py", f"{module}/__main__.py")
        elif _SETTINGS_OPTION.fullmatch(word) and not following.endswith((".c", ".cc", ".cpp")):
            yield following
        elif _is_interpreter(word, words[index - 1] if index else ""):
            yield from _script(words[index + 1 :])


def _is_interpreter(word: str, previous: str) -> bool:
    """Not the folder in `ruff check .` or in `-I /usr/include/python3`."""
    is_value = word[:1] == "-" or (previous[:1] == "-" and previous != "--")
    is_dir = word == "." and bool(previous)
    return bool(_INTERPRETER.fullmatch(posixpath.basename(word))) and not (is_value or is_dir)


def _script(arguments: list[str]) -> Iterator[str]:
    """An interpreter's first argument that is neither an option nor an option's value."""
    for previous, word in pairwise(["", *arguments]):
        if word in _RUNS_NO_SCRIPT:
            return
        if word[:1] != "-" and not _TAKES_A_VALUE.fullmatch(previous):
            yield word
            return
