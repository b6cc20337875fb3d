"""Decides how to run a project's tests: with pytest, with Django, or in another language."""

import posixpath
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from repairer.patch.patch import Files
from repairer.project.commands import find_test_commands, is_django_script, read_dependencies
from repairer.project.jobs import read_tox, read_workflows
from repairer.project.layout import Layout, has_name, is_within, pytest_settings, read_text
from repairer.project.model import UNKNOWN, Call, ProjectJob, Runner, TestCommand, TestSetup
from repairer.project.shell import join_path
from repairer_sandboxes.client import PROJECT_ROOT
from repairer_sandboxes.manifests import PACKAGE_MANIFESTS, json_of, table

_IGNORED_VARIABLE = re.compile(
    # The sandbox, the shell and the interpreter depend on these.
    r"PATH|HOME|TMPDIR|TE?MP|USER|LOGNAME|SHELL|ENV|IFS|LANG|VIRTUAL_ENV|GCONV_PATH|DISPLAY"
    r"|(LD|DYLD|LC|BASH|GIT|XDG|SSH|DOCKER|REPAIRER)_.*|PYTHON(?!UTF8$|IOENCODING$).*|.*_PROXY"
    # These are for installers, test runners and reports.
    r"|_?(PIP|UV|POETRY|PDM|HATCH|TOX|VIRTUALENV|PYTEST|COV|COVERAGE|COVERALLS|CODECOV|GITHUB)_.*"
    r"|TOXENV|.*COLORS?"
    # The sandbox has no servers, and tests often skip or use SQLite if none is named.
    r"|(.*_|PG)?(HOST|PORT)",
    re.IGNORECASE,
)
_SERVER = re.compile(
    r"\b(postgres|postgis|mysql|mariadb|redis|mongodb|amqp|localhost|127\.0\.0\.1)", re.IGNORECASE
)
_OUTSIDE_PATH = re.compile(r"(^|[\s=,;])[/~]|:/(?!/)|:~|////|file://|(^|/)\.\.(/|$)")

SETTINGS_VARIABLE = "DJANGO_SETTINGS_MODULE"

_SCRIPTS = ("runtests.py", "run_tests.py", "manage.py")
_NAMED_SETTINGS = re.compile(rf"""{SETTINGS_VARIABLE}["']\s*(?:,|\]\s*=)\s*["']([\w.]+)["']""")
_TEST_SETTINGS = re.compile(r"(.*/)?(tests?/settings|test_?settings|settings[_/]test(s|ing)?)\.py")
_MANIFESTS = (*PACKAGE_MANIFESTS, "tox.ini", "Pipfile", "*requirements*.txt")

_NODE_REPORT = "--test-reporter=junit --test-reporter-destination=junit.xml"


def read_test_setup(files: Files) -> TestSetup:
    """Return the setup from the first source that runs most of the project's tests.

    The sources are tox, the CI workflows, Django's scripts, and the test files themselves.
    """
    layout = Layout(files)
    commands = _suite_commands(layout)
    setup = _from_commands(commands, layout) if commands else TestSetup()
    if not commands and not pytest_configures_django(layout):
        setup = _from_django_script(layout) or setup
    if not setup.source and not layout.settings.keys() & {"python_files", "testpaths"}:
        setup = _from_test_files(layout)
    return setup


def has_python_tests(files: Files, setup: TestSetup) -> bool:
    layout = Layout(files)
    return bool(setup.source or setup.file_patterns or layout.settings_file or layout.default_tests)


def _suite_commands(layout: Layout) -> list[TestCommand]:
    """Return the commands that together run the suite, the one that runs the most tests first."""
    for read_jobs in (read_tox, read_workflows):
        with suppress(RecursionError):
            found = [c for job in read_jobs(layout.files) for c in find_test_commands(job, layout)]
            for runner in Runner:
                commands = [command for command in found if command.runner is runner]
                if commands and _is_whole_suite(commands, layout):
                    commands.sort(key=lambda command: -len(_tests_of(command, layout)))
                    return [c for c in commands if _tests_of(c, layout)] or commands[:1]
    return []


def _tests_of(command: TestCommand, layout: Layout) -> set[str]:
    """Return the test files that a command runs."""
    known = layout.default_tests
    if command.runner is not Runner.PYTEST:
        known = [*known, *layout.unittest_files(command.pattern)]
    named = {path for path in command.paths if path in layout.files and path.endswith(".py")}
    return named | {path for path in known if is_within(path, command.paths or ".")}


def _is_whole_suite(commands: Sequence[TestCommand], layout: Layout) -> bool:
    """Return False for jobs that run a small part of what a plain `pytest` would."""
    covered = {path for command in commands for path in _tests_of(command, layout)}
    return 2 * len(covered.intersection(layout.default_tests)) >= len(layout.default_tests)


def _from_commands(commands: Sequence[TestCommand], layout: Layout) -> TestSetup:
    """Return the setup for these commands, of which the first is the main one."""
    main = commands[0]
    paths = _paths(commands, layout)
    options = main.options
    if main.paths and not paths:
        options = tuple(option for option in options if "doctest" not in option)
    config = [option[2:] for option in options if option.startswith("-c")]
    if paths and not config and (nested := _nested_settings(paths, layout)):
        options, config = (*options, f"-c{nested}"), [nested]
    python_path = main.call.variables.get("PYTHONPATH", "")
    setup = TestSetup(
        runner=main.runner,
        source=main.job.source,
        paths=paths,
        options=options,
        # What one job leaves out, another may run.
        exclusions=tuple(e for e in main.exclusions if all(e in c.exclusions for c in commands)),
        variables=_variables(commands, layout),
        import_roots=tuple(_import_roots(python_path, main.call.directory, layout)),
        dependencies=read_dependencies(main.job, layout.files),
        config_files=tuple(config),
    )
    if main.runner is not Runner.PYTEST:
        missed = [p for c in commands for p in _tests_of(c, layout) if p not in c.paths]
        setup = replace(setup, file_patterns=_patterns_for(missed, main.pattern, layout))
    return _with_django(setup, main, layout) if main.runner is Runner.DJANGO else setup


def _paths(commands: Sequence[TestCommand], layout: Layout) -> tuple[str, ...]:
    """Return the paths that the commands name, or nothing to leave the choice to pytest."""
    if not all(command.paths for command in commands):
        return ()
    named = dict.fromkeys(path for command in commands for path in command.paths)
    paths = tuple(path for path in named if not is_within(path, named.keys() - {path}))
    if layout.setting("testpaths") and not all(is_within(p, paths) for p in layout.default_tests):
        return ()
    return paths


def _nested_settings(paths: Sequence[str], layout: Layout) -> str:
    """Return the settings file below the root that pytest would use for these paths."""
    directory = posixpath.commonpath(paths)
    while directory not in ("", "."):
        if path := pytest_settings(layout.files, directory)[0]:
            return path
        directory = posixpath.dirname(directory)
    return ""


def _variables(commands: Sequence[TestCommand], layout: Layout) -> dict[str, str]:
    """Return the variables that every run of the whole suite sets, with the first run's values."""
    main = commands[0]
    peers = [c for c in commands if c.paths == main.paths]
    variables = {
        name: value
        for name, value in main.call.variables.items()
        if all(name in peer.call.variables for peer in peers)
        # A job with services has settings for them, and the sandbox has no services.
        and (name == SETTINGS_VARIABLE or not main.job.has_services)
    }
    if main.django_settings and main.runner is Runner.PYTEST:
        variables[SETTINGS_VARIABLE] = main.django_settings
    if SETTINGS_VARIABLE.lower() in map(str.lower, layout.settings):
        variables.pop(SETTINGS_VARIABLE, None)
    return _usable_variables(variables)


def _patterns_for(tests: Sequence[str], pattern: str, layout: Layout) -> tuple[str, ...]:
    """Return patterns for those of the test files that pytest would not collect."""
    names = {posixpath.basename(path) for path in tests if not has_name(path, layout.patterns)}
    if not names:
        return ()
    # Exact names keep out helpers such as testutils.py, but many would be unreadable.
    return (*layout.patterns, *(sorted(names) if len(names) <= 5 else [pattern]))


def _from_django_script(layout: Layout) -> TestSetup | None:
    command = default_django_command(layout)
    if not command:
        return None
    setup = _from_commands([command], layout)
    if not uses_pytest_django(layout):
        return setup
    settings = settings_module(command, layout)
    variables = {SETTINGS_VARIABLE: settings} if settings else {}
    return replace(setup, runner=Runner.PYTEST, django_command=(), variables=variables)


def _with_django(setup: TestSetup, command: TestCommand, layout: Layout) -> TestSetup:
    """Return the setup with the script, settings and import roots of a Django command."""
    if pytest_configures_django(layout):
        return replace(setup, runner=Runner.PYTEST)
    directory = "." if command.call.directory == UNKNOWN else command.call.directory
    settings = settings_module(command, layout)
    if command.django_command[0] == "-m" and (not settings or UNKNOWN in settings):
        default = default_django_command(layout)  # The job's own settings are not known.
        if not default:
            return replace(setup, runner=Runner.UNITTEST)
        command, settings = default, settings_module(default, layout)
    script = command.django_command[0]
    roots = [*setup.import_roots, posixpath.dirname(script) or ".", directory]
    found = (layout.find_module(root, settings) for root in roots if settings)
    config = [script, *(path for path in found if path and is_test_settings(path))]
    return replace(
        setup,
        paths=() if directory == "." else (directory,),
        django_command=command.django_command,
        import_roots=tuple(dict.fromkeys(root for root in roots if root in layout.directories)),
        config_files=tuple(path for path in dict.fromkeys(config) if path in layout.files),
    )


def _from_test_files(layout: Layout) -> TestSetup:
    """Find the unittest files that `python -m unittest` would run and pytest would miss."""
    tests = layout.unittest_files("test*.py")
    if layout.default_tests:  # Then only its neighbours: others may be examples or vendored code.
        top_dirs = {path.partition("/")[0] for path in layout.default_tests}
        tests = [p for p in tests if "/" not in p or is_within(p, top_dirs)]
        if layout.settings_file:
            tests = []
    patterns = _patterns_for(tests, "test*.py", layout)
    if not patterns and not layout.default_tests:
        tests = layout.unittest_files("*test*.py") or _imported_tests(layout)
        patterns = (*layout.patterns, *sorted(set(map(posixpath.basename, tests)))) if tests else ()
    return TestSetup(Runner.UNITTEST, file_patterns=patterns) if patterns else TestSetup()


def _imported_tests(layout: Layout) -> list[str]:
    """Return the test files, of any name, that the `__init__.py` beside them imports."""
    tests = []
    for path in layout.unittest_files("*.py"):
        directory, name = posixpath.split(path.removesuffix(".py"))
        if f".{name} import".encode() in layout.files.get(f"{directory}/__init__.py", b""):
            tests.append(path)
    return tests


def _usable_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables whose values are literal, and name nothing outside the project."""
    return {
        name: value
        for name, value in variables.items()
        if name.isidentifier()
        and not _IGNORED_VARIABLE.fullmatch(name)
        and UNKNOWN not in value
        and value.isprintable()
        and len(value) <= 1000
        and not _SERVER.search(value)
        and not _OUTSIDE_PATH.search(value.replace(PROJECT_ROOT, "."))
    }


def _import_roots(python_path: str, directory: str, layout: Layout) -> list[str]:
    """Return the directories of the project that a value of PYTHONPATH names."""
    paths = (join_path(directory, entry) for entry in python_path.split(":") if entry)
    return [path for path in paths if path in layout.directories]


def default_django_command(layout: Layout) -> TestCommand | None:
    """Return the usual command for a project whose tox and CI settings give none."""
    tests = {*layout.default_tests, *layout.unittest_files("test*.py")}
    scripts = [path for path in layout.modules if has_name(path, _SCRIPTS) and path.count("/") <= 2]
    scripts.sort(key=lambda path: (path.count("/"), _SCRIPTS.index(posixpath.basename(path))))
    for script in scripts:
        directory = posixpath.dirname(script) or "."
        # The manage.py of an example project does not run the tests of the library around it.
        own_tests = [path for path in tests if is_within(path, [directory])]
        if is_django_script(layout, script) and own_tests and 2 * len(own_tests) >= len(tests):
            if not script.endswith("manage.py"):
                return _command(script, (script,), ".")
            return _command(script, (script, "test"), directory)
    for path in sorted(filter(_TEST_SETTINGS.fullmatch, layout.modules), key=len):
        if path.count("/") <= 1 and b"INSTALLED_APPS" in layout.files[path]:
            module = path.removesuffix(".py").replace("/", ".")
            return _command(path, ("-m", "django", "test", f"--settings={module}"), ".", module)
    return None


def settings_module(command: TestCommand, layout: Layout) -> str:
    """Return the settings that the command uses, if it names them without running code."""
    script = read_text(layout.files, command.django_command[0]) if command.django_command else ""
    in_script = _NAMED_SETTINGS.search(script)
    named = command.django_settings or command.call.variables.get(SETTINGS_VARIABLE, "")
    return named or (in_script[1] if in_script else "")


def is_test_settings(path: str) -> bool:
    """Return whether settings are only for the tests. A patch may fix the site's own."""
    return bool(_TEST_SETTINGS.fullmatch(path))


def pytest_configures_django(layout: Layout) -> bool:
    """Return whether pytest's settings or a conftest.py already set Django up."""
    in_settings = SETTINGS_VARIABLE.lower() in repr(layout.settings).lower()
    configures = re.compile(rf"settings\.configure|django\.setup|{SETTINGS_VARIABLE}")
    conftests = (path for path in layout.modules if has_name(path, ["conftest.py"]))
    return (
        in_settings
        or any(word.partition("=")[0] == "--ds" for word in layout.setting("addopts"))
        or any(configures.search(read_text(layout.files, path)) for path in conftests)
    )


def uses_pytest_django(layout: Layout) -> bool:
    for path in layout.files:
        is_manifest = has_name(path, _MANIFESTS) or path.startswith("requirements/")
        if is_manifest and re.search("pytest[-_]django", read_text(layout.files, path)):
            return True
    return any(b"mark.django_db" in layout.files[path] for path in layout.default_tests)


def _command(
    source: str, words: tuple[str, ...], directory: str, settings: str = ""
) -> TestCommand:
    call = Call(words, directory)
    return TestCommand(
        Runner.DJANGO,
        ProjectJob(source, (call,)),
        call,
        django_command=words,
        django_settings=settings,
    )


@dataclass(frozen=True)
class Toolchain:
    """How to run the tests of a project that is not in Python."""

    name: str
    test_command: str
    download_command: str  # Fetches the dependencies, since the sandbox has no network.
    mounts: tuple[str, ...] = ()  # Each is a word for a shell.
    junit_xml: str = ""

    @property
    def options(self) -> str:
        """The options for repairer, as they are typed in a shell."""
        words = ["--test-cmd", shlex.quote(self.test_command)]
        if self.junit_xml:
            words += ["--junit-xml", self.junit_xml]
        for mount in self.mounts:
            words += ["--mount", mount]
        return " ".join(words)


def find_toolchain(files: Files, directory: str) -> Toolchain | None:
    """Return the toolchain for the project's manifest. `directory` is as the user gave it."""
    if "Cargo.toml" in files:
        homes = [f"~/{name}" for name in (".cargo", ".rustup") if (Path.home() / name).is_dir()]
        mounts = tuple(homes) or _installation("cargo")
        return Toolchain("Rust", "cargo test --offline --no-fail-fast", "cargo fetch", mounts)
    if "go.mod" in files:
        mounts = ('"$(go env GOROOT)"',)
        if "require" not in read_text(files, "go.mod"):
            return Toolchain("Go", "go test ./...", "", mounts)
        return Toolchain(
            "Go", "go test ./...", "go mod download", (*mounts, '"$(go env GOMODCACHE)"')
        )
    if "pom.xml" in files:
        reports = "target/surefire-reports"
        if any(path.endswith("/pom.xml") for path in files):
            reports = shlex.quote(f"**/{reports}/*.xml")
        mounts = ("~/.m2", *_installation("mvn"), *_installation("java"))
        return Toolchain("Maven", "mvn -o -q test", "mvn test", mounts, reports)
    return _node(files, directory) if "package.json" in files else None


def _node(files: Files, directory: str) -> Toolchain:
    package = json_of(files, "package.json")
    download, mounts = "", _installation("node")
    if package.get("dependencies") or package.get("devDependencies"):
        download = f"{_node_installer(files)} install"
        mounts += (shlex.quote(str(Path(directory, "node_modules"))),)
    script = str(table(package, "scripts").get("test", "node --test"))
    if built_in := re.fullmatch(r"node --test((?: [\w./*][\w./*-]*)*)", script):
        command = f"node --test {_NODE_REPORT}{built_in[1]}"
        return Toolchain("Node", command, download, mounts, "junit.xml")
    return Toolchain("Node", "npm test", download, mounts)


def _node_installer(files: Files) -> str:
    if "pnpm-lock.yaml" in files:
        return "pnpm"
    return "yarn" if "yarn.lock" in files else "npm"


def _installation(program: str) -> tuple[str, ...]:
    """Return the directory that holds a program's `bin`, unless the sandbox shows it already."""
    found = shutil.which(program)
    if not found:
        return ()
    real = Path(found).resolve()
    if real.is_relative_to("/usr") or real.parent.name != "bin" or real.parents[1] == Path.home():
        return ()
    return (shlex.quote(str(real.parents[1])),)
