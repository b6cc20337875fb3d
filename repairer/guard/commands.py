"""The user's test, build and check commands, and the files that those commands depend on."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, pairwise

_Call = tuple[str, list[str]]  # A program's working directory and its command line.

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
# How to turn a tool's check command into its fix command.
_FIX_COMMANDS = [
    (re.compile(pattern), fixing)
    for pattern, fixing in (
        (r"\b(ruff check|eslint)\b", r"\1 --fix"),
        (r"\b((?:ruff format|black|isort|cargo fmt)\b[^;&|]*?) --check(?:-only)?\b", r"\1"),
        (r"\b(prettier\b[^;&|]*?) --check\b", r"\1 --write"),
    )
]


@dataclass(frozen=True)
class Commands:
    """The shell commands that validate a patch. By default there are none, only pytest."""

    test: str | None = None
    checks: tuple[str, ...] = ()
    build: str | None = None
    format: str | None = None
    reset: str | None = None
    has_report: bool = False  # The test command reports each test's outcome.
    config_files: tuple[str, ...] = ()  # Scripts and settings that the project's own command uses.

    @cached_property
    def any(self) -> bool:
        """Whether there is a test, check, build or format command."""
        return bool(self.test or self.checks or self.build or self.format)

    @property
    def compiles_native_code(self) -> bool:
        """Whether the commands rebuild native source, so that the tests see an edit to it."""
        if self.build:
            return True
        if not self.test or _PYTHON_RUNNER.search(self.test):
            return False
        programs = (posixpath.basename(words[0]) for _, words in _calls(self.test))
        return not all(map(_BUILDS_NOTHING.fullmatch, programs))

    @property
    def summary(self) -> str:
        """The build, test and check commands, one labelled line each."""
        named = [("Build", self.build), ("Tests", self.test), *(("Check", c) for c in self.checks)]
        return "\n".join(f"{role}: {command}" for role, command in named if command)

    @property
    def fixers(self) -> list[str]:
        """The fix commands of the checks that have one, such as `ruff check --fix`."""
        return [
            pattern.sub(replacement, check)
            for pattern, replacement in _FIX_COMMANDS
            for check in self.checks
            if pattern.search(check)
        ]

    @cached_property
    def protected_files(self) -> frozenset[str]:
        """The scripts, settings files and modules that the commands name."""
        return frozenset(self.config_files).union(
            posixpath.normpath(posixpath.join(base, path))
            for directory, words in self._calls
            for path in _files_named(words)
            for base in ("", directory)  # A `cd` may have ended with its subshell.
        )

    @cached_property
    def programs(self) -> frozenset[str]:
        """The programs that the commands run, as module names that a new file could shadow."""
        names = {posixpath.basename(words[0]) for _, words in self._calls}
        names.update(b for _, words in self._calls for a, b in pairwise(words) if a == "-m")
        return frozenset(name.partition(".")[0].replace("-", "_") for name in names)

    @cached_property
    def _calls(self) -> list[_Call]:
        commands = filter(None, (self.test, self.build, self.format, self.reset, *self.checks))
        return [call for command in commands for call in _calls(command)]


def _calls(command: str, directory: str = "") -> Iterator[_Call]:
    """Yield each program call in a shell command. This approximates the shell's parsing."""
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


def _files_named(words: list[str]) -> Iterator[str]:
    """Yield the paths that one program call may run or read settings from."""
    words = list(_split_options(words))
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


def _split_options(words: list[str]) -> Iterator[str]:
    """Yield the words, with `--option=value` split in two."""
    for word in words:
        if word.startswith("-"):
            yield from word.split("=", 1)
        else:
            yield word


def _is_interpreter(word: str, previous: str) -> bool:
    """Return whether the word names an interpreter.

    It does not in `ruff check .` or `-I /usr/include/python3`, where it is a directory.
    """
    is_value = word[:1] == "-" or (previous[:1] == "-" and previous != "--")
    is_dir = word == "." and bool(previous)
    return bool(_INTERPRETER.fullmatch(posixpath.basename(word))) and not (is_value or is_dir)


def _script(arguments: list[str]) -> Iterator[str]:
    """Yield an interpreter's script: its first argument that is not an option or its value."""
    for previous, word in pairwise(["", *arguments]):
        if word in _RUNS_NO_SCRIPT:
            return
        if word[:1] != "-" and not _TAKES_A_VALUE.fullmatch(previous):
            yield word
            return
