"""Recognises the commands that run tests or install packages, and keeps their safe arguments."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement

from repairer.patch.patch import Files
from repairer.project.layout import Layout, read_text
from repairer.project.model import UNKNOWN, Call, Dependencies, ProjectJob, Runner, TestCommand
from repairer.project.shell import join_path
from repairer_sandboxes.client import PROJECT_ROOT

_PYTEST_FLAG = re.compile(
    r"-[vqsxl]+|-r\w+|--(verbose|quiet|exitfirst|showlocals|strict(-\w+)?|pyargs|doctest-modules"
    r"|doctest-ignore-import-errors|doctest-continue-on-failure|disable-(pytest-)?warnings"
    r"|cov-branch|cov-append|no-cov(-on-fail)?|cache-clear|full-trace|reuse-db|create-db"
    r"|benchmark-(skip|disable))"
)
_PYTEST_VALUE_OPTION = re.compile(r"-[cp]|--(cov.*|ignore.*|deselect|rootdir|basetemp|junit.*)")
_UNITTEST_FLAG = re.compile(r"-[vqfcb]+|--(verbose|quiet|failfast|catch|buffer|locals)")
_DJANGO_FLAG = re.compile(
    r"-[rdb]|--(no-?input|failfast|keepdb|reverse|buffer|timing|(no|force)-color|traceback|debug-.*)"
)
_COLLECTION_SETTING = re.compile(r"(python_(files|classes|functions)|asyncio_mode)=[\w*.? ]+")
_ONLY_EXCLUDES = re.compile(r"not (\w+|\(\w+( or \w+)*\))( and not \w+)*")
_STARTS_DJANGO = re.compile(
    r"get_runner|DiscoverRunner|execute_from_command_line|call_command|ManagementUtility"
)
_DOTTED_NAME = re.compile(r"\w+(\.\w+)*")

_INSTALL = re.compile(r"(uv )?pip[\d.]* install|uv sync|poetry install|pdm (install|sync)")
_INSTALL_VALUE_OPTION = re.compile(
    r"-[rcifpEG]|--(requirements?|constraints?|(extra-)?index(-url)?|find-links|extras?|group"
    r"|only-group|no-group|with|without|with-requirements|python|(no|only)-binary|upgrade-strategy"
    r"|resolution|target|prefix|timeout|retries|progress-bar|config-settings|package)"
)
# They run or report on the tests from outside, or install packages.
_NOT_FOR_TESTS = re.compile(r"pip|uv|wheel|tox(-.*)?|nox|poetry|pdm|hatch|coveralls|codecov|twine")


def find_test_commands(job: ProjectJob, layout: Layout) -> Iterator[TestCommand]:
    for call in job.calls:
        if command := _recognise(job, call, layout):
            yield command


def is_django_script(layout: Layout, path: str) -> bool:
    return path.endswith(".py") and bool(_STARTS_DJANGO.search(read_text(layout.files, path)))


def _recognise(job: ProjectJob, call: Call, layout: Layout) -> TestCommand | None:
    """Return the test command that a call is, or None if it runs no tests of this project."""
    program, *arguments = call.words
    name = posixpath.basename(program)
    if name in ("pytest", "py.test"):
        return _pytest(TestCommand(Runner.PYTEST, job, call), layout)
    if name == "unittest":
        return _unittest(TestCommand(Runner.UNITTEST, job, call), layout)
    django = TestCommand(Runner.DJANGO, job, call)
    if name in ("django", "django-admin", "django-admin.py"):
        return _django(django, ["-m", "django"]) if arguments[:1] == ["test"] else None
    script = join_path(call.directory, program)
    if "-m" in call.wrapper_words:
        script = layout.find_module(call.directory, program) or script
    if is_django_script(layout, script):
        if arguments[:1] == ["test"]:
            return _django(django, [script])
        if "test" in name:  # A script of the project's own, with options that only it knows.
            if not all(re.fullmatch(r"[\w.=-]+", word) for word in arguments):
                arguments = []
            return replace(django, django_command=(script, *arguments))
    if "test" in name and script in layout.unittest_files(posixpath.basename(script)):
        return TestCommand(Runner.UNITTEST, job, call, paths=(script,))
    return None


def _parse(words: Sequence[str], flags: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """Yield each option with its value, and each other word as the value of no option.

    An option that is not a known flag is taken to have a value. It ends in `=` if that is certain.
    """
    index = 0
    while index < len(words):
        word, index = words[index], index + 1
        if not word.startswith("-"):
            yield "", word
        elif word == "--" or flags.fullmatch(word):
            yield word, ""
        elif word.startswith("--") and "=" in word:
            option, _, value = word.partition("=")
            yield f"{option}=", value
        elif not word.startswith("--") and len(word) > 2:
            yield f"{word[:2]}=", word[2:].removeprefix("=")
        elif index < len(words) and not words[index].startswith("-"):
            yield word, words[index]
            index += 1


def _pytest(command: TestCommand, layout: Layout) -> TestCommand | None:
    words, directory = command.call.words[1:], command.call.directory
    if not {"--version", "--help", "--collect-only", "--co"}.isdisjoint(words):
        return None
    paths: list[str] = []
    has_unclear_paths = False
    for written, value in _parse(words, _PYTEST_FLAG):
        option = written.removesuffix("=")
        if option:
            command = _with_pytest_option(command, option, value, layout)
            may_be_flag = written == option and not _PYTEST_VALUE_OPTION.fullmatch(option)
            has_unclear_paths |= bool(may_be_flag and value and layout.find(directory, value))
        elif found := _pytest_paths(command.call, value, layout):
            paths += found
        elif UNKNOWN in value:
            has_unclear_paths = True
        elif value:
            return None  # The tests of something else, such as a project that the job clones.
    if has_unclear_paths:  # Doctests would then be looked for in scripts that must not be imported.
        return replace(command, options=tuple(o for o in command.options if "doctest" not in o))
    if not paths and directory not in (".", UNKNOWN):
        return replace(command, paths=(directory,)) if directory in layout.directories else None
    return replace(command, paths=tuple(paths))


def _pytest_paths(call: Call, word: str, layout: Layout) -> list[str]:
    if "--pyargs" in call.words and (path := layout.find_module(".", word)):
        return [path]
    return layout.find(call.directory, word.partition("::")[0]) if word else []


def _with_pytest_option(
    command: TestCommand, option: str, value: str, layout: Layout
) -> TestCommand:
    """Keep only options that pytest itself has, since a plugin may not be installed."""
    path = join_path(command.call.directory, value)
    kept: str = ""
    excluded: str = ""
    match option:
        case "--doctest-modules" | "--doctest-ignore-import-errors":
            kept = option
        case "--doctest-glob" | "--import-mode" if re.fullmatch(r"[\w*.]+", value):
            kept = f"{option}={value}"
        case "--asyncio-mode" if value in ("auto", "strict"):
            kept = f"--override-ini=asyncio_mode={value}"
        case "-o" | "--override-ini" if _COLLECTION_SETTING.fullmatch(value):
            kept = f"--override-ini={value}"
        case "-c" | "--config-file" if path in layout.files:
            kept = f"-c{path}"
        case "--ignore" | "--ignore-glob" | "--deselect" if path != UNKNOWN:
            excluded = f"{option}={path}"
        case "-m" | "-k" if _ONLY_EXCLUDES.fullmatch(value):
            excluded = f"{option}{value}"
        case "--ds" if _DOTTED_NAME.fullmatch(value):
            return replace(command, django_settings=value)
    return replace(
        command,
        options=(*command.options, kept) if kept else command.options,
        exclusions=(*command.exclusions, excluded) if excluded else command.exclusions,
    )


def _unittest(command: TestCommand, layout: Layout) -> TestCommand | None:
    directory, pattern = command.call.directory, command.pattern
    names: list[str] = []
    for written, value in _parse(command.call.words[1:], _UNITTEST_FLAG):
        option = written.removesuffix("=")
        # `discover` takes the pattern as its second positional argument too.
        is_positional_pattern = not option and names and "discover" in command.call.words
        if option in ("-p", "--pattern") or is_positional_pattern:
            pattern = value if re.fullmatch(r"[\w*?.]+\.py", value) else pattern
        elif option in ("", "-s", "--start-directory") and value != "discover":
            names.append(value)
    paths = [] if names or directory in (".", UNKNOWN) else [directory]
    for name in names:
        if UNKNOWN in name:
            continue
        module = layout.find_module(directory, name)
        module = module or layout.find_module(directory, name.rpartition(".")[0] or name)
        if found := layout.find(directory, name):
            paths += found
        elif module:
            paths.append(module)
        else:
            return None
    return replace(command, paths=tuple(paths), pattern=pattern)


def _django(command: TestCommand, start: list[str]) -> TestCommand:
    """Keep the test labels and the options that choose the settings and the tests."""
    arguments = [*start, "test"]
    for written, value in _parse(command.call.words[2:], _DJANGO_FLAG):
        option = written.removesuffix("=")
        if not re.fullmatch(r"[\w*.][\w*./-]*", value) or ".." in value:
            continue
        if not option:
            arguments.append(value)
        elif option in ("-p", "--pattern"):
            command = replace(command, pattern=value)
        elif option in ("--settings", "--exclude-tag", "--pythonpath", "--configuration"):
            arguments.append(f"{option}={value}")
        if option == "--settings":
            command = replace(command, django_settings=value)
    return replace(command, django_command=tuple(arguments))


def read_dependencies(job: ProjectJob, files: Files) -> Dependencies:
    """Return what the job installs before it runs the tests."""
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
        yield from _parse_install_arguments(call.words[len(install[0].split()) :])
    elif call.wrapper_words[:2] == ("uv", "run"):
        yield from (pair for pair in _parse_install_arguments(call.wrapper_words) if pair[0])


def _parse_install_arguments(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each option with its value, and each other word as the value of no option."""
    remaining = iter(words)
    for word in remaining:
        if _INSTALL_VALUE_OPTION.fullmatch(word):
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
