"""Tells a broken environment from broken code, before the search starts."""

import difflib
import re
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache

from repairer.locate.failures import CHECK, COMPILER, FROM_COMMANDS
from repairer.patch.patch import Files
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line
from repairer.verification.withheld import Need
from repairer_sandboxes.manifests import mentions_package
from repairer_sandboxes.messages import STARTUP, Failure, Response, TestReport

_NO_MODULE = re.compile(r"No module named '(\w+)'")
_NO_FIXTURE = re.compile(r"fixture '(\w+)' not found")
_CHECKS = (
    "AssertionError",
    "Failed",
    "DocTestFailure",
    CHECK,
    COMPILER,
)  # Their messages quote the test's data.
_NO_LIBRARY = re.compile(r"\S+\.so[.\d]*: cannot open shared object file")
_NOT_INSTALLED = re.compile(r"No package metadata was found for (\S+)")
_NO_ASYNC_PLUGIN = "async def functions are not natively supported"
_NO_PLUGIN = re.compile("unrecognized arguments|Missing required plugins|Unknown config option")
# Dropped from the standard library, so it is the code that has to move.
_RETIRED = re.compile(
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
_USAGE_ERROR = 4


@dataclass(frozen=True)
class Situation:
    environment: str
    known: Collection[str] = ()  # Importable modules' names.
    updated: bool = False  # A recent change moved the version of an installed package.


def check_programs(failures: Iterable[TestReport]) -> None:
    """Raises Stop for a command that lacks its program, or wants to download something."""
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
    return {name for report in reports if (name := _missing_module(report.failure))}


def check_started(run: Response, environment: str) -> None:
    """Raises Stop if pytest gave up before it had anything to say about a test."""
    if run.reports or run.collection:
        return
    output = run.exit_info.output
    lines = [line for line in output.splitlines() if line.strip()]
    said = one_line(next((x for x in lines if "error:" in x.lower()), "".join(lines[-1:])), 300)
    if re.search(r"No module named '_?pytest'", output):
        raise _broken(
            f"pytest is not installed in {environment}; install it there, name another with "
            "--python, or have one made with --build-env."
        )
    if _NO_PLUGIN.search(output):
        raise _broken(f"pytest does not start ({said}); install the plugin, or drop the option.")
    if run.exit_info.status == _USAGE_ERROR:
        raise bad_input(f"pytest refused its arguments or settings ({said}); correct them.")
    raise _broken(f"pytest does not start in {environment} ({said}); try `repairer doctor`.")


def missing_dependencies(
    failures: Iterable[TestReport], files: Files, situation: Situation
) -> dict[str, Need]:
    """Return, by test, the module, plugin or library that the environment lacks."""
    is_dependency = cache(lambda module: _is_dependency(module, files, situation))
    is_defined = cache(lambda fixture: _defines(fixture, files))
    install = (
        f"install it in {situation.environment}, pass --build-env or --extra, "
        "name another environment with --python"
    )

    def need_of(failure: Failure) -> Need | None:
        message = failure.message
        if (module := _missing_module(failure)) and is_dependency(module):
            return Need(f"the module {module!r}, which is missing", install)
        if (fixture := _NO_FIXTURE.fullmatch(message)) and not is_defined(fixture[1]):
            return Need(f"a pytest plugin that provides the fixture {fixture[1]!r}", install)
        if message.startswith(_NO_ASYNC_PLUGIN):
            return Need("a pytest plugin for async tests, such as pytest-asyncio", install)
        if failure.kind in _CHECKS:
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
    match = failure and failure.kind not in _CHECKS and _NO_MODULE.search(failure.message)
    return match[1] if match else None


def _is_dependency(module: str, files: Files, situation: Situation) -> bool:
    """False for one of the project's own modules, and for a misspelling."""
    known = situation.known
    own = {
        part.removesuffix(".py")
        for path in files
        if path.endswith(".py")
        for part in path.split("/")
    }
    if module in own or module in known or _RETIRED.fullmatch(module):
        return False
    if mentions_package(files, module):
        return True
    if situation.updated:
        return False  # The new release dropped it, or no longer brings it along.
    names = {name.lower() for name in (*own, *known, *sys.stdlib_module_names)}
    return not difflib.get_close_matches(module.lower(), names, 1, 0.85)


def _defines(fixture: str, files: Files) -> bool:
    name = fixture.encode()
    definition = re.compile(rb"fixture[^@]{0,400}?(def %s\b|name=.%s\b)" % (name, name))
    return any(definition.search(files[path]) for path in files if path.endswith(".py"))
