"""Telling a broken environment from broken code, before anything is spent on a repair."""

import difflib
import re
import sys
from collections.abc import Collection, Iterable

from repairer.patch.model import Files
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line
from repairer_sandboxes.jobs import Run
from repairer_sandboxes.reports import Failure, TestReport

_NO_MODULE = re.compile(r"No module named '(\w+)'")
_NO_FIXTURE = re.compile(r"fixture '(\w+)' not found")
_NO_SERVICE = re.compile(
    r"Connection refused|Connect call failed|Network is unreachable|could not connect to server"
    r"|failure in name resolution|Name or service not known|Failed to resolve"
    r"|connection to server .* failed|Can't connect to .*server",
    re.IGNORECASE,
)
_CHECKS = ("AssertionError", "Failed", "DocTestFailure")  # Their messages quote the test's data.
_MANIFEST = re.compile(r"pyproject\.toml|setup\.(py|cfg)|Pipfile|(.*/)?requirements.*\.(txt|in)")
# Dropped from the standard library, so it is the code that has to move.
_RETIRED = frozenset({"imp", "asyncore", "asynchat", "cgi", "distutils", "pipes", "imghdr"})
_USAGE_ERROR = 4


def missing_modules(reports: Iterable[TestReport]) -> set[str]:
    return {name for report in reports if (name := _missing_module(report.failure))}


def check_started(run: Run, environment: str) -> None:
    """Raises Stop if pytest gave up before it had anything to say about a test."""
    if run.reports or run.collection:
        return
    output = run.ending.output
    lines = [line for line in output.splitlines() if line.strip()]
    said = one_line(next((x for x in lines if "error:" in x.lower()), "".join(lines[-1:])), 300)
    if re.search(r"No module named '_?pytest'", output):
        raise _broken(
            f"pytest is not installed in {environment}; install it there, or use --python."
        )
    if "unrecognized arguments" in output or "Missing required plugins" in output:
        raise _broken(f"pytest does not start ({said}); install the plugin, or drop the option.")
    if run.ending.status == _USAGE_ERROR:
        raise bad_input(f"pytest refused its arguments or settings ({said}); correct them.")
    raise _broken(f"pytest does not start in {environment} ({said}); try `repairer doctor`.")


def check_environment(
    failures: Iterable[TestReport], files: Files, known: Collection[str], environment: str
) -> None:
    """Raises Stop for a failure that no patch can mend. `known` are importable modules' names."""
    for report in failures:
        failure = report.failure
        if failure is None:
            continue
        remedy = "or leave that test out with --target or `-- --deselect`."
        if (module := _missing_module(failure)) and _is_dependency(module, files, known):
            raise _broken(
                f"{report.id} needs the module {module!r}, which {environment} lacks; "
                f"install it there, name another environment with --python, {remedy}"
            )
        if (fixture := _NO_FIXTURE.fullmatch(failure.message)) and not _defines(fixture[1], files):
            raise _broken(
                f"{report.id} needs the fixture {fixture[1]!r}, which nothing provides; "
                f"install its pytest plugin in {environment}, {remedy}"
            )
        if failure.kind not in _CHECKS and _NO_SERVICE.search(failure.message):
            raise _broken(
                f"{report.id} needs a service that it cannot reach ({one_line(failure.message)}), "
                f"and the sandbox has no network; start the service in the test, {remedy}"
            )


def _broken(message: str) -> Stop:
    return Stop(StopReason.ENVIRONMENT_BROKEN, message)


def _missing_module(failure: Failure | None) -> str | None:
    match = failure and failure.kind not in _CHECKS and _NO_MODULE.search(failure.message)
    return match[1] if match else None


def _is_dependency(module: str, files: Files, known: Collection[str]) -> bool:
    """False for one of the project's own modules, and for a misspelling."""
    own = {
        part.removesuffix(".py")
        for path in files
        if path.endswith(".py")
        for part in path.split("/")
    }
    if module in own or module in known or module in _RETIRED:
        return False
    declared = re.compile(re.escape(module).replace("_", "[-_]").encode(), re.IGNORECASE)
    if any(declared.search(files[path]) for path in files if _MANIFEST.fullmatch(path)):
        return True
    return not difflib.get_close_matches(module, {*own, *known, *sys.stdlib_module_names}, 1, 0.85)


def _defines(fixture: str, files: Files) -> bool:
    definition = re.compile(rb"def %s\b|name=.%s\b" % (fixture.encode(), fixture.encode()))
    return any(definition.search(files[path]) for path in files if path.endswith(".py"))
