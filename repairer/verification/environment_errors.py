"""Tells failures that the environment causes from failures that the code causes.

A test may lack a dependency, or something that the sandbox withholds: a network, a variable or a
file. It may well pass on the user's machine, so its failure is never a reason to edit code.
"""

import difflib
import os
import re
import shlex
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from repairer.locate.evidence import CHECK, COMPILER, FROM_COMMANDS
from repairer.patch.patch import Files
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line
from repairer.verification.baseline import Baseline, as_lines
from repairer.workspace import scan
from repairer.workspace.snapshot import Snapshot, read_regular_file
from repairer_sandboxes.manifests import mentions_package
from repairer_sandboxes.messages import STARTUP, Failure, Response, TestId, TestReport
from repairer_sandboxes.protocol import guest_variables

# The messages of these failures quote the test's own data, so they show nothing that is missing.
_ASSERTION_KINDS = ("AssertionError", "Failed", "DocTestFailure", CHECK, COMPILER)

_NO_MODULE = re.compile(r"No module named '(\w+)'")
_NO_FIXTURE = re.compile(r"fixture '(\w+)' not found")
_NO_LIBRARY = re.compile(r"\S+\.so[.\d]*: cannot open shared object file")
_NOT_INSTALLED = re.compile(r"No package metadata was found for (\S+)")
_NO_ASYNC_PLUGIN = "async def functions are not natively supported"
_NO_PLUGIN = re.compile("unrecognized arguments|Missing required plugins|Unknown config option")
_NO_WARNING_CLASS = re.compile(r"^(?:AttributeError|ModuleNotFoundError): (.+)", re.MULTILINE)
_WARNING_FILTER = re.compile(r"warning configuration:\s+(\S.*)")
_UNFIT_PLUGIN = re.compile(r"PluginValidationError: Plugin '([\w.-]+)' for hook '(\w+)'")
# Code that imports one of these was written for an earlier Python; it lacks no dependency.
_REMOVED_FROM_STDLIB = re.compile(
    "imp|asyncore|asynchat|cgi|cgitb|distutils|pipes|imghdr|sndhdr|smtpd|telnetlib|crypt|uu"
    "|urllib2|urlparse|httplib|c?StringIO|cPickle|__builtin__"
)
_NO_PROGRAM = re.compile(
    r"^(\S*(sh|make\S*|env): .*: (not found|command not found|No such file or directory)"
    r"|\S*python\S*: No module named \S+|error: rustup could not .*)$",
    re.MULTILINE,
)
_NO_DOWNLOAD = re.compile(
    r".*(Could(n't| not) resolve host|EAI_AGAIN|failed to download|Could not transfer artifact"
    r"|dial tcp: lookup).*"
)
_PYTEST_USAGE_ERROR = 4

_NO_NETWORK = re.compile(
    r"Connection refused|Connect call failed|Network is unreachable|could not connect to server"
    r"|failure in name resolution|Name or service not known|Failed to resolve"
    r"|connection to server .* failed|Can't connect to .*server",
    re.IGNORECASE,
)
_NO_ADDRESS = re.compile(r"could not bind on any address|Cannot assign requested address")
_MOCKING = re.compile(r"mock|patch|fake|stub|side_effect", re.IGNORECASE)
# A test with such a name makes a connection fail on purpose.
_EXPECTS_FAILURE = re.compile(
    r"refus|unreach|unavail|offline|error|fail|raise|time_?out|retr(y|ies)|invalid|fall_?back", re.I
)
_NETWORK_REMEDY = "the sandbox has no network, so pass --network host"
_MAX_QUOTED_ERROR_CHARS = 80

_VARIABLE_READ = re.compile(r"""(?:environ(?:\[|\.get\()|getenv\()\s*["'](\w+)["']""")
_VARIABLE_CONSTANT = re.compile(rf"^(\w+)\b[^=\n]*=.*{_VARIABLE_READ.pattern}", re.MULTILINE)
_VARIABLE_DEFINITION = re.compile(rb"^\s*(?:export\s+)?([A-Za-z_]\w*)\s*=", re.MULTILINE)
_WORKFLOW_SECRET = re.compile(rb"^\s*(\w+):\s*[\"']?\$\{\{\s*secrets\.", re.MULTILINE)
_MISSING_SETTING = re.compile(r"variable|environ|not (set|found|defined)|required|missing", re.I)
_SETTINGS_PREFIX = re.compile(r"""env_prefix\s*=\s*["'](\w+)["']""")
_QUOTED_NAME_ARGUMENT = re.compile(r"""\(\s*["']([A-Z][A-Z0-9_]+)["']""")
# Nearly every shell has these, so a test that reads one does not rely on the user's value.
_COMMON_VARIABLE = re.compile(
    r"(COLOR)?TERM\w*|COLUMNS|LINES|(NO|FORCE)_COLOR|USER(NAME)?|LOGNAME|HOSTNAME|SHELL|LANG\w*|TZ"
    r"|EDITOR|VISUAL|PAGER|DISPLAY|CI|VIRTUAL_ENV|(LC|XDG|CONDA)_\w+|PYTHON\w+"
)
# A path, up to its first wildcard, in a call that gives no error for a missing file.
_PATH_LOOKUP = re.compile(
    r"""\b(?:i?glob|walk|exists|isfile|isdir|read|connect|Path)\(\s*["']([^"'*?\[\n]+)"""
)
_DOTENV_PATTERNS = (".env", ".env.*", "*.env")
_PATH_IN_MESSAGE = re.compile(r"""["']([^"'\n]+)["']|([\w.@+-]*(?:/[\w.@+-]+)+)""")
_MISSING_FILE = re.compile(r"No such file|not found|does not exist|exists|is_?(file|dir)", re.I)


@dataclass(frozen=True)
class Need:
    """Something that a test lacks in the sandbox."""

    what: str  # Follows "needs" in a message.
    remedy: str
    is_certain: bool = True  # False if it is inferred from the code, not named by the error.


@dataclass(frozen=True)
class EnvironmentFacts:
    """What is known of the test environment, to tell a missing package from a wrong import."""

    environment: str  # Its name, for messages.
    known: Collection[str] = ()  # Modules that are installed, or that were recently deleted.
    updated: bool = False  # A recent change moved the version of an installed package.


def check_programs(failures: Iterable[TestReport]) -> None:
    """Raise Stop for a command that lacks its program, or wants to download something."""
    for failure in (report.failure for report in failures):
        if failure and failure.kind in FROM_COMMANDS and not failure.frames:
            headline = failure.message.partition("\n")[0]
            if found := _NO_PROGRAM.search(failure.output):
                remedy = "install it in the environment, or bring it in with --mount"
            elif found := _NO_DOWNLOAD.search(failure.output):
                remedy = "fetch its dependencies first and --mount them, or use --setup-cmd"
            else:
                continue
            raise _broken(f"{headline} ({one_line(found[0], 160)}); {remedy}.")


def missing_modules(reports: Iterable[TestReport]) -> set[str]:
    """Return the top-level modules that these tests failed to import."""
    return {name for report in reports if (name := _missing_module(report.failure))}


class RunnerDoesNotStart(Stop):
    """pytest or one of its plugins failed before any test was collected."""

    def __init__(self, message: str, reason: StopReason = StopReason.ENVIRONMENT_BROKEN) -> None:
        super().__init__(reason, message)


def check_started(response: Response, environment: str) -> None:
    """Raise Stop if pytest exited before it collected any test."""
    if response.reports or response.collection:
        return
    output = response.exit_info.output
    lines = [line for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if "error:" in line.lower()]
    cause = one_line("".join(errors[:1] or lines[-1:]), 300)
    if re.search(r"No module named '_?pytest'", output):
        raise _broken(
            f"pytest is not installed in {environment}; install it there, name another with "
            "--python, or have one made with --build-env."
        )
    if _NO_PLUGIN.search(output):
        raise _broken(f"pytest does not start ({cause}); install the plugin, or drop the option.")
    if plugin := _UNFIT_PLUGIN.search(output):
        raise RunnerDoesNotStart(
            f"The plugin {plugin[1]} does not work with the pytest in {environment}; "
            f"{_plugin_remedy(plugin[1])}."
        )
    if (refused := _WARNING_FILTER.search(output)) and (error := _NO_WARNING_CLASS.search(output)):
        raise RunnerDoesNotStart(
            f"pytest's warning filter `{one_line(refused[1])}` names a class that {environment} "
            f"lacks ({one_line(error[1], 160)}); install the package that provides it, or "
            "correct the filter.",
            StopReason.BAD_INPUT,
        )
    if response.exit_info.status == _PYTEST_USAGE_ERROR and "Error importing plugin" not in output:
        raise bad_input(f"pytest refused its arguments or settings ({cause}); correct them.")
    raise RunnerDoesNotStart(
        f"pytest does not start in {environment} ({cause}); try `repairer doctor`."
    )


def _plugin_remedy(plugin: str) -> str:
    return f"upgrade the plugin, install an earlier pytest, or turn it off with `-- -p no:{plugin}`"


def missing_dependencies(
    failures: Iterable[TestReport], files: Files, facts: EnvironmentFacts
) -> dict[TestId, Need]:
    """Return, by test, the module, plugin or library that the environment lacks."""
    is_dependency = cache(lambda module: _is_dependency(module, files, facts))
    is_defined = cache(lambda fixture: _defines_fixture(fixture, files))
    install = (
        f"install it in {facts.environment}, pass --build-env or --extra, "
        "name another environment with --python"
    )

    def need_of(failure: Failure) -> Need | None:
        message = failure.message
        if (module := _missing_module(failure)) and is_dependency(module):
            user = failure.raised_in.partition(".")[0]
            is_package = user not in ("", "_pytest", *sys.stdlib_module_names)
            through = f" (through {user})" if is_package else ""
            return Need(f"the module {module!r}{through}, which is missing", install)
        if (fixture := _NO_FIXTURE.fullmatch(message)) and not is_defined(fixture[1]):
            return Need(f"a pytest plugin that provides the fixture {fixture[1]!r}", install)
        plugin = _UNFIT_PLUGIN.match(f"{failure.kind}: {message}")
        if plugin and not _defines_hook(plugin[2], files):  # A patch may repair the project's own.
            what = f"a version of the plugin {plugin[1]} that works with its pytest"
            return Need(what, _plugin_remedy(plugin[1]))
        if message.startswith(_NO_ASYNC_PLUGIN):
            return Need("a pytest plugin for async tests, such as pytest-asyncio", install)
        if failure.kind in _ASSERTION_KINDS:
            return None
        if library := _NO_LIBRARY.search(message):
            return Need(
                f"a system library ({library[0]})", "install it, or use an --image that has it"
            )
        if (package := _NOT_INSTALLED.match(message)) and mentions_package(files, package[1]):
            return Need(f"the package {package[1]!r} to be installed", install)
        return None

    needs = {report.id: need_of(report.failure) for report in failures if report.failure}
    return {test: need for test, need in needs.items() if need}


def unmet_need(report: TestReport, need: Need) -> Stop:
    """Return the stop for a failing test that no patch can fix."""
    if report.id == STARTUP:
        return _broken(f"The suite needs {need.what}; {need.remedy}.")
    leave_out = "--ignore" if report.collector else "--deselect"
    return _broken(
        f"{report.id} needs {need.what}; {need.remedy}, "
        f"or leave it out with --target or `-- {leave_out}`."
    )


def _broken(message: str) -> Stop:
    return Stop(StopReason.ENVIRONMENT_BROKEN, message)


def _missing_module(failure: Failure | None) -> str | None:
    if failure is None or failure.kind in _ASSERTION_KINDS:
        return None
    match = _NO_MODULE.search(failure.message)
    return match[1] if match else None


def _is_dependency(module: str, files: Files, facts: EnvironmentFacts) -> bool:
    """Return whether the module is a missing package, not the project's own or a misspelling."""
    known = facts.known
    own = {
        part.removesuffix(".py")
        for path in files
        if path.endswith(".py")
        for part in path.split("/")
    }
    if module in own or module in known or _REMOVED_FROM_STDLIB.fullmatch(module):
        return False
    if mentions_package(files, module):
        return True
    if facts.updated:
        return False  # The new release dropped it, or no longer brings it along.
    names = {name.lower() for name in (*own, *known, *sys.stdlib_module_names)}
    return not difflib.get_close_matches(module.lower(), names, 1, 0.85)


def _defines_hook(hook: str, files: Files) -> bool:
    return any(f"def {hook}(".encode() in files[path] for path in files if path.endswith(".py"))


def _defines_fixture(fixture: str, files: Files) -> bool:
    name = fixture.encode()
    definition = re.compile(rb"fixture[^@]{0,400}?(def %s\b|name=.%s\b)" % (name, name))
    return any(definition.search(files[path]) for path in files if path.endswith(".py"))


class SandboxFailureClassifier:
    """Recognises failures that come from what the sandbox withholds.

    `environ` is the user's shell. `project_variables` are those that the project's tox or CI
    settings give the tests.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        baseline: Baseline,
        settings: Settings,
        environ: Mapping[str, str],
        project_variables: Iterable[str],
    ) -> None:
        self._snapshot = snapshot
        self._baseline = baseline
        self._environ = environ
        self._network = None if settings.network == "none" else settings.network
        self._passed_variables = {"PATH", "PWD", *guest_variables("/tmp")}
        self._passed_variables.update(settings.env, project_variables)
        self._mounts = [Path(mount) for mount in settings.mount]

    def needs(self, reports: Iterable[TestReport]) -> dict[TestId, Need]:
        """Return, by test, the withheld network, variable or file that made it fail."""
        found = {}
        for report in reports:
            failure = report.failure
            if failure is None or failure.kind in (CHECK, COMPILER):
                continue
            need = (
                self._network_need(failure)
                or self._variable_need(report, failure)
                or self._file_need(failure)
            )
            if need:
                found[report.id] = need
        return found

    def likely_needs(self, reports: Iterable[TestReport], is_isolated: bool) -> dict[TestId, Need]:
        """Return, by test, something withheld that its error does not name.

        Code often falls back on a default, and the test then fails on a wrong value. So this looks
        at what the failing code reads or connects to, which is weaker evidence than in `needs`.
        `is_isolated` is False where the tests run as plain processes, on the host's network.
        """
        found = {}
        for report in reports:
            if report.failure is None or report.failure.kind in (CHECK, COMPILER):
                continue
            code = self._failing_code(report, report.failure)
            names = [n for n in self._variables_read(code) if not _COMMON_VARIABLE.fullmatch(n)]
            # Settings libraries read a variable through calls such as `config("NAME")`.
            names += [
                name
                for name in _QUOTED_NAME_ARGUMENT.findall(code)
                if name in self._dotenv_by_variable
            ]
            paths = _PATH_LOOKUP.findall(code)
            need = self._first_variable_need(names, report) or self._first_file_need(paths)
            if not need and is_isolated and not self._network:
                need = _connection_need(report.id, report.failure)
            if need:
                found[report.id] = replace(need, is_certain=False)
        return found

    def unset_variable(self, report: TestReport) -> str | None:
        """Return the variable whose absence failed the test, though nobody is known to set it."""
        if report.failure is None or report.failure.kind != "KeyError":
            return None
        names = _variables_in_error(report.failure)
        return next((name for name in names if not self._test_controls(name, report)), None)

    def _network_need(self, failure: Failure) -> Need | None:
        if _NO_ADDRESS.search(failure.message) and "::1" in repr(failure) and not self._network:
            return Need("the address ::1, which the sandbox lacks", "pass --network host")
        found = _NO_NETWORK.search(failure.message)
        if not found or failure.kind in _ASSERTION_KINDS:
            return None
        if failure.frames and _is_simulated(found[0], self._text(failure.frames[0].path)):
            return None
        # HTTP clients bury the cause in a long chain of exceptions.
        error = failure.message if len(failure.message) <= _MAX_QUOTED_ERROR_CHARS else found[0]
        what = f"a service that it cannot reach ({one_line(error, _MAX_QUOTED_ERROR_CHARS)})"
        if self._network:
            return Need(
                what, f"start it on the network {self._network}, and pass its address with --env"
            )
        return Need(what, _NETWORK_REMEDY)

    def _variable_need(self, report: TestReport, failure: Failure) -> Need | None:
        names = _variables_in_error(failure)
        # pydantic names the field, in lower case and without the prefix of its variable.
        for field in re.findall(r"^(\w+)\n\s+Field required", failure.message, re.MULTILINE):
            names += [f"{prefix}{field}".upper() for prefix in (*self._settings_prefixes, "")]
        if "None" in failure.message:
            names += self._variables_read(self._failing_code(report, failure))
        return self._first_variable_need(names, report)

    def _first_variable_need(self, names: Iterable[str], report: TestReport) -> Need | None:
        for name in names:
            if name in self._passed_variables or self._test_controls(name, report):
                continue
            what = f"the variable {name}"
            if name in self._environ:
                return Need(what, f"pass --env {name}")
            if dotenv := self._dotenv_by_variable.get(name):
                return Need(
                    f"{what} from {dotenv}, which is not copied", self._mount_remedy(dotenv)
                )
            if name in self._expected_variables:
                return Need(what, f"export it, and pass --env {name}")
        return None

    def _file_need(self, failure: Failure) -> Need | None:
        if failure.kind != "FileNotFoundError" and not _MISSING_FILE.search(failure.message):
            return None
        matches = _PATH_IN_MESSAGE.finditer(failure.message)
        return self._first_file_need(match[1] or match[2] for match in matches)

    def _first_file_need(self, paths: Iterable[str]) -> Need | None:
        for written in paths:
            if path := self._left_out(written):
                return Need(
                    f"{path}, which git ignores and which is not copied", self._mount_remedy(path)
                )
        return None

    def _failing_code(self, report: TestReport, failure: Failure) -> str:
        """Return the lines of the traceback, and those that the test runs and no passing one."""
        lines = {(frame.path, frame.line) for frame in failure.frames}
        for path, numbers in as_lines(report.lines).items():
            lines.update((path, n) for n in numbers if not self._baseline.spectrum.count(path, n))
        return "\n".join(
            line
            for path in sorted({path for path, _ in lines})
            for number, line in enumerate(self._text(path).split("\n"), 1)
            if (path, number) in lines
        )

    def _variables_read(self, code: str) -> list[str]:
        """Return the variables that the code reads, directly or through a module's constant."""
        words = set(re.findall(r"\w+", code))
        through_constants = [name for constant, name in self._constants if constant in words]
        return _VARIABLE_READ.findall(code) + through_constants

    def _test_controls(self, name: str, report: TestReport) -> bool:
        """Return whether the test's file or a conftest.py sets or clears the variable."""
        path = Path(self._baseline.test_index.path_of(report.id))
        files = [path, *(directory / "conftest.py" for directory in path.parents)]
        changes = re.compile(
            rf"(setenv|delenv|environ\.pop)\(\s*.{name}\b|environ\[.{name}.\]\s*=(?!=)"
            rf"|patch\.dict.*(clear|{name})"
        )
        return any(changes.search(self._text(file.as_posix())) for file in files)

    def _left_out(self, written: str) -> str | None:
        """Return the outermost part of a path that the project has on disk and the copy lacks."""
        root = self._snapshot.root
        path = Path(os.path.normpath(root / written))
        if path == root or not path.is_relative_to(root) or not os.path.exists(path):
            return None
        if any(path.is_relative_to(mount) for mount in self._mounts):
            return None
        parts = path.relative_to(root).parts
        if parts[0] == ".git" or any(map(scan.is_clutter_dir, parts)):
            return None
        prefixes = ("/".join(parts[:length]) for length in range(1, len(parts) + 1))
        missing = next((prefix for prefix in prefixes if prefix not in self._copied), None)
        return None if missing in self._snapshot.links else missing

    def _mount_remedy(self, path: str) -> str:
        absolute = self._snapshot.root / path
        shown = path if self._snapshot.root == Path.cwd() else str(absolute)
        return f"pass --mount {shlex.quote(shown)}"

    @cached_property
    def _copied(self) -> set[str]:
        """The snapshot's files, and the directories above them."""
        paths = {*self._snapshot, *self._snapshot.empty_folders}
        return paths | {parent.as_posix() for path in paths for parent in Path(path).parents}

    @cached_property
    def _constants(self) -> list[tuple[str, str]]:
        """Module-level names that are read from variables, each with its variable."""
        texts = map(self._text, sorted(self._baseline.imported))
        return [pair for text in texts for pair in _VARIABLE_CONSTANT.findall(text)]

    @cached_property
    def _settings_prefixes(self) -> list[str]:
        """The prefixes that pydantic's settings classes put before their variables' names."""
        texts = map(self._text, sorted(self._baseline.imported))
        return [prefix for text in texts for prefix in _SETTINGS_PREFIX.findall(text)]

    @cached_property
    def _dotenv_by_variable(self) -> dict[str, str]:
        """The variables of the `.env` files that were left out. Their values are never kept."""
        root = self._snapshot.root
        found: dict[str, str] = {}
        directories = [path for path in sorted(self._copied) if path not in self._snapshot]
        shallow = [root / path for path in directories if path.count("/") < 2]
        for file in (f for d in shallow for pattern in _DOTENV_PATTERNS for f in d.glob(pattern)):
            path = file.relative_to(root).as_posix()
            if path not in self._snapshot and file not in self._mounts:
                with suppress(OSError):
                    for name in _VARIABLE_DEFINITION.findall(read_regular_file(file)[0]):
                        found.setdefault(name.decode(), path)
        return found

    @cached_property
    def _expected_variables(self) -> set[str]:
        """The variables that the project expects to be set: in `.env.example`, or as CI secrets."""
        names: list[bytes] = []
        for path in self._snapshot:
            if Path(path).name.startswith(".env."):
                names += _VARIABLE_DEFINITION.findall(self._snapshot[path])
            elif path.startswith(".github/workflows/"):
                names += _WORKFLOW_SECRET.findall(self._snapshot[path])
        return {name.decode() for name in names}

    def _text(self, path: str) -> str:
        return self._snapshot.get(path, b"").decode(errors="replace")


def _connection_need(test: TestId, failure: Failure) -> Need | None:
    """Return the need for a network if the test tried to connect, and did not mean to fail."""
    if failure.connection_failed and not _EXPECTS_FAILURE.search(test.rpartition("::")[2]):
        return Need("a service that it tried to reach", _NETWORK_REMEDY)
    return None


def _is_simulated(error: str, test_source: str) -> bool:
    """Return whether the test gives the error to a mock, to see how the code handles it."""
    return error in test_source and bool(_MOCKING.search(test_source))


def _variables_in_error(failure: Failure) -> list[str]:
    """Return the names that the error may be giving as those of missing variables."""
    if failure.kind == "KeyError":
        reads_environment = any("environ" in frame.source for frame in failure.frames[-1:])
        return re.findall(r"^'(\w+)'$", failure.message) if reads_environment else []
    if failure.kind not in _ASSERTION_KINDS and _MISSING_SETTING.search(failure.message):
        # Libraries for settings name it in a sentence.
        return re.findall(r"\b[A-Z][A-Z0-9_]{2,}\b", failure.message)
    return []
