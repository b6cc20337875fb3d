"""Running the tests as the project does, unless the user's options say otherwise."""

import os
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from repairer.patch.patch import Patch
from repairer.project.discovery import find_toolchain, has_python_tests, read_test_setup
from repairer.project.layout import is_within
from repairer.project.model import Runner, TestSetup
from repairer.run.run import Command
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason
from repairer.text import one_line, some_of
from repairer.workspace.snapshot import Snapshot


def choose_setup(
    command: Command,
    settings: Settings,
    snapshot: Snapshot,
    reproduction: Patch,
    note: Callable[[str], None],
) -> TestSetup:
    """Return the project's test setup under the user's options, and say where it came from."""
    setup = read_test_setup(snapshot)
    if not (settings.test_cmd or settings.test_args or settings.check):
        _refuse_other_languages(command, snapshot, setup)
    setup = _with_user_options(setup, settings, snapshot)
    if description := _describe(setup):
        note(description)
    outside = [path for path in reproduction.paths if not is_within(path, setup.paths or ".")]
    return replace(setup, paths=(*setup.paths, *outside))


def pytest_arguments(setup: TestSetup, settings: Settings) -> tuple[str, ...]:
    """Return the arguments for pytest. The user's come last, so that they win."""
    arguments = [*setup.options, *setup.exclusions]
    if any(option.startswith("-c") for option in setup.options):
        arguments.append("--rootdir=.")  # pytest reads testpaths only when it runs in its rootdir.
    if setup.paths:
        # Unlike an argument, a path here may be missing, as it may be in an earlier commit.
        arguments.append(f"--override-ini=testpaths={shlex.join(setup.paths)}")
    if setup.file_patterns:
        arguments.append(f"--override-ini=python_files={shlex.join(setup.file_patterns)}")
    if setup.runner is not Runner.PYTEST:
        arguments += ["-p", "_repairer.unittest_runner"]
    if setup.django_command:
        arguments += ["-p", "no:django", "-p", "_repairer.django_runner"]
        arguments.append(f"--django-command={shlex.join(setup.django_command)}")
    return (*arguments, *settings.test_args)


def command_line(setup: TestSetup, settings: Settings) -> str:
    """Return what is run, for reports, or nothing if that is --test-cmd."""
    if settings.test_cmd:
        return ""
    words = ["pytest", *setup.options, *setup.exclusions, *setup.paths, *settings.test_args]
    if setup.django_command:
        return f"{shlex.join(words)}, set up by python {shlex.join(setup.django_command)}"
    return shlex.join(words)


def _with_user_options(setup: TestSetup, settings: Settings, snapshot: Snapshot) -> TestSetup:
    """Return the setup without the parts that the user's options replace."""
    variables = {name: text for name, text in setup.variables.items() if name not in settings.env}
    setup = replace(setup, variables=variables)
    if settings.test_cmd:
        return TestSetup(source=setup.source, variables=variables, import_roots=setup.import_roots)
    if any(word.partition("=")[0] == "--ds" for word in settings.test_args):  # For pytest-django.
        setup = replace(setup, runner=Runner.PYTEST, django_command=())
    named = [os.path.normpath(word.partition("::")[0]) for word in settings.test_args]
    if any(is_within(path, named) for path in snapshot):
        options = tuple(option for option in setup.options if "doctest" not in option)
        setup = replace(setup, paths=(), options=options, exclusions=())
    return setup


def _describe(setup: TestSetup) -> str:
    """Return the line that says what was taken from where, or nothing for a plain `pytest`."""
    taken = []
    arguments = (*setup.options, *setup.exclusions, *setup.paths)
    if setup.django_command:
        taken.append(f"Django's tests, as `python {one_line(shlex.join(setup.django_command))}`")
    elif setup.runner is Runner.UNITTEST:
        taken.append(
            f"unittest's tests in {some_of(setup.paths or setup.file_patterns or ['.'], 6)}"
        )
    elif arguments:
        taken.append(f"`pytest {one_line(shlex.join(arguments), 200)}`")
    if setup.variables:
        taken.append(f"values for {some_of(sorted(setup.variables), 6)}")
    if roots := [root for root in setup.import_roots if root not in (".", "src")]:
        taken.append(f"imports from {some_of(roots)}")
    source = setup.source or "the names of the test files"
    return f"Taken from {source}: {'; '.join(taken)}." if taken else ""


def _refuse_other_languages(command: Command, snapshot: Snapshot, setup: TestSetup) -> None:
    """Raise Stop with the command line to use, if the project's tests are not in Python."""
    is_here = snapshot.root == Path.cwd()
    directory = "." if is_here else str(snapshot.root)
    toolchain = find_toolchain(snapshot, directory)
    if not toolchain or has_python_tests(snapshot, setup):
        return
    if command == "fix":
        start = "repairer fix" if is_here else shlex.join(["repairer", "fix", directory])
        advice = f"run `{start} {toolchain.options}`"
    else:
        advice = f"add `{toolchain.options}` to the command"
    if toolchain.download_command:
        advice = f"download its dependencies with `{toolchain.download_command}`, then {advice}"
    message = f"This is a {toolchain.name} project with no Python tests; {advice}."
    raise Stop(StopReason.NO_TESTS, message)
