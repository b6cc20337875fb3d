"""The dependencies that a job installs."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from packaging.requirements import InvalidRequirement, Requirement

from repairer.patch.patch import Files
from repairer.project.model import Call, Dependencies, ProjectJob
from repairer.project.shell import join_path
from repairer_sandboxes.client import PROJECT_ROOT

_INSTALL = re.compile(r"(uv )?pip[\d.]* install|uv sync|poetry install|pdm (install|sync)")
_VALUE_OPTION = re.compile(
    r"-[rcifpEG]|--(requirements?|constraints?|(extra-)?index(-url)?|find-links|extras?|group"
    r"|only-group|no-group|with|without|with-requirements|python|(no|only)-binary|upgrade-strategy"
    r"|resolution|target|prefix|timeout|retries|progress-bar|config-settings|package)"
)
# They run or report on the tests from outside, or install packages.
_NOT_FOR_TESTS = re.compile(r"pip|uv|wheel|tox(-.*)?|nox|poetry|pdm|hatch|coveralls|codecov|twine")


def read_dependencies(job: ProjectJob, files: Files) -> Dependencies:
    requirements, requirement_files, extras, groups = [], [], [], []
    for call in job.calls:
        is_poetry = call.words[0] == "poetry"
        group_options = ("--with",) if is_poetry else ("-G", "--group", "--only-group")
        for option, value in _install_arguments(call):
            names = re.findall(r"[\w.-]+", value)
            own_extras = re.fullmatch(r"\./?\[(.+)\]", value.replace(PROJECT_ROOT, "."))
            if option in ("-r", "--requirement", "--requirements", "--with-requirements"):
                requirement_files.append(join_path(call.directory, value))
            elif option in ("-E", "--extra", "--extras"):
                extras += names
            elif option in group_options:
                groups += names
            elif own_extras and call.directory == ".":
                extras += re.findall(r"[\w.-]+", own_extras[1])
            elif option in ("", "--with") and _is_test_requirement(value):
                requirements.append(value)
    return Dependencies(
        requirements=tuple(dict.fromkeys(requirements)),
        requirement_files=tuple(path for path in dict.fromkeys(requirement_files) if path in files),
        extras=tuple(dict.fromkeys(extras)),
        groups=tuple(dict.fromkeys(groups)),
        python_versions=tuple(sorted(job.python_versions, key=lambda v: (len(v), v))),
    )


def _install_arguments(call: Call) -> Iterator[tuple[str, str]]:
    line = " ".join([posixpath.basename(call.words[0]), *call.words[1:3]])
    if install := _INSTALL.match(line):
        yield from _parse(call.words[len(install[0].split()) :])
    elif call.wrapper_words[:2] == ("uv", "run"):
        yield from (pair for pair in _parse(call.wrapper_words) if pair[0])


def _parse(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields each option with its value, and each other word as the value of no option."""
    remaining = iter(words)
    for word in remaining:
        if _VALUE_OPTION.fullmatch(word):
            yield word, next(remaining, "")
        elif word.startswith("--"):
            option, _, value = word.partition("=")
            yield option, value
        elif word.startswith("-"):
            yield word[:2], word[2:]
        else:
            yield "", word


def _is_test_requirement(text: str) -> bool:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        return False
    is_file = requirement.name.endswith((".whl", ".gz", ".zip", ".txt"))
    return not (requirement.url or is_file or _NOT_FOR_TESTS.fullmatch(requirement.name.lower()))
