"""Finds the programs that a shell script starts, without running it."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping

from repairer.project.model import UNKNOWN, Call
from repairer_sandboxes.client import PROJECT_ROOT

_MAX_WORD_CHARS = 4096  # Variables that repeat each other would otherwise grow without bound.
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\}|\{[^}]*\}|[@*])")
_COMMAND_SUBSTITUTION = re.compile(r"\$\([^()]*\)|`[^`]*`")
_PYTHON = re.compile(r"python[\d.]*|py|pypy3?")
_KEYWORDS = frozenset({"then", "else", "do", "time", "env", "exec", "xvfb-run", "uvx"})
_RUN_TOOLS = frozenset({"uv", "poetry", "pdm", "pipenv", "hatch", "rye", "pixi", "coverage"})
_WRAPPER_VALUE_OPTION = re.compile(
    r"-[WX]|--(source|rcfile|include|omit|data-file|context|concurrency|python|with|extra|group"
    r"|only-group|no-group|with-requirements|with-editable|resolution|package|env-file)"
)


def read_script(script: str, directory: str, variables: Mapping[str, str]) -> Iterator[Call]:
    """Yield each call, with the directory and the variables that the lines before it leave."""
    exported = dict(variables)
    for raw_words in _simple_commands(script):
        words = [expand_variables(word, exported) for word in raw_words]
        if words[0] == "export":
            exported |= _assignments(words[1:])
        elif words[0] in ("cd", "pushd"):
            directory = join_path(directory, words[-1] if words[1:] else UNKNOWN)
        elif call := read_call(words, directory, exported):
            yield call


def read_call(words: list[str], directory: str, variables: Mapping[str, str]) -> Call | None:
    """Return the call that these words make, once wrappers and assignments are removed."""
    rest = words
    while rest:
        program = posixpath.basename(rest[0])
        if _ASSIGNMENT.fullmatch(rest[0]):
            rest = rest[1:]
        elif program in _KEYWORDS or _PYTHON.fullmatch(program):
            rest = _after_options(rest[1:], program)
        elif program in _RUN_TOOLS and rest[1:2] == ["run"]:
            rest = _after_options(rest[2:], program)
        else:
            wrapper = words[: len(words) - len(rest)]
            return Call(
                tuple(rest), directory, {**variables, **_assignments(wrapper)}, tuple(wrapper)
            )
    return None


def expand_variables(text: str, variables: Mapping[str, str]) -> str:
    """Replace `$NAME` by the value that the project gives it, and never by the host's."""
    known = {"GITHUB_WORKSPACE": PROJECT_ROOT, "CI_PROJECT_DIR": PROJECT_ROOT, "PWD": PROJECT_ROOT}
    known |= variables
    if len(text) > _MAX_WORD_CHARS:
        return UNKNOWN
    expanded = _VARIABLE.sub(lambda match: known.get(match[1] or match[2], UNKNOWN), text)
    return expanded if len(expanded) <= _MAX_WORD_CHARS else UNKNOWN


def join_path(directory: str, path: str) -> str:
    """Return a path relative to the project, or UNKNOWN for one that may lie outside it."""
    if path.startswith(PROJECT_ROOT):
        directory, path = ".", "." + path.removeprefix(PROJECT_ROOT)
    joined = posixpath.join(directory, path)
    normal = posixpath.normpath(joined)
    if UNKNOWN in joined or normal.startswith(("/", "~")) or normal.split("/")[0] == "..":
        return UNKNOWN
    return normal


def split_words(line: str) -> list[str]:
    """Return the words of one command, or none if its quotes do not match."""
    try:
        return shlex.split(line)
    except ValueError:
        return []


def _simple_commands(script: str) -> Iterator[list[str]]:
    script = _COMMAND_SUBSTITUTION.sub(UNKNOWN, script.replace("$(pwd)", PROJECT_ROOT))
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            tokens = list(lexer)
        except ValueError:
            continue
        words: list[str] = []
        for token in [*tokens, ";"]:
            if not re.fullmatch(r"[;&|()<>]+", token):
                words.append(token)
                continue
            if token[0] == ">" and words[-1:] == ["2"]:
                words.pop()
            if words:
                yield words
            words = []


def _assignments(words: list[str]) -> dict[str, str]:
    return {match[1]: match[2] for match in map(_ASSIGNMENT.fullmatch, words) if match}


def _after_options(words: list[str], program: str) -> list[str]:
    """Skip a wrapper's own options. `-m` is one of them, so a module becomes the program."""
    index = 0
    while index < len(words) and words[index].startswith(("-", UNKNOWN)):
        option = words[index]
        takes_value = _WRAPPER_VALUE_OPTION.fullmatch(option) or (program, option) == ("uv", "-p")
        index += 2 if takes_value else 1
    return words[index:]
