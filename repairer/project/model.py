"""What is read from a project's files, and the test setup that is derived from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

UNKNOWN = "\0"  # Stands for the part of a word that only the host or the CI service could supply.


class Runner(StrEnum):
    PYTEST = "pytest"
    UNITTEST = "unittest"
    DJANGO = "Django"


@dataclass(frozen=True)
class Call:
    """One program that a script starts. Wrappers such as `coverage run` are already removed."""

    words: tuple[str, ...]
    directory: str = "."
    variables: Mapping[str, str] = field(default_factory=dict)
    wrapper_words: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dependencies:
    """What the project installs before it runs its tests."""

    requirements: tuple[str, ...] = ()  # As in PEP 508, without URLs.
    requirement_files: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    python_versions: tuple[str, ...] = ()  # Such as "3.12", oldest first.


@dataclass(frozen=True)
class ProjectJob:
    """A tox environment or a CI job."""

    source: str  # The file that defines it.
    calls: tuple[Call, ...]
    python_versions: tuple[str, ...] = ()
    has_services: bool = False


@dataclass(frozen=True)
class TestCommand:
    """A call that runs tests, reduced to the arguments that are safe to repeat."""

    runner: Runner
    job: ProjectJob
    call: Call
    paths: tuple[str, ...] = ()  # Empty if it runs whatever the runner finds.
    options: tuple[str, ...] = ()  # For pytest, each as one word.
    exclusions: tuple[str, ...] = ()  # pytest's options that leave tests out.
    pattern: str = "test*.py"  # The names of test files, for unittest and Django.
    django_command: tuple[str, ...] = ()  # Python's arguments that start Django's runner.
    django_settings: str = ""


@dataclass(frozen=True)
class TestSetup:
    """How to run a project's tests. pytest runs them, whichever runner the project uses."""

    runner: Runner = Runner.PYTEST
    source: str = ""  # The file that names the runner.
    paths: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    exclusions: tuple[str, ...] = ()
    file_patterns: tuple[str, ...] = ()  # Test files that pytest's own patterns miss.
    django_command: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    import_roots: tuple[str, ...] = ()
    dependencies: Dependencies = Dependencies()
    config_files: tuple[str, ...] = ()  # They decide how the tests run.
