"""Which of the variables that a project sets for its tests are given to them in the sandbox."""

import re
from collections.abc import Mapping

from repairer.project.layout import Layout
from repairer.project.model import UNKNOWN
from repairer.project.shell import join_path
from repairer_sandboxes.client import PROJECT_ROOT

_IGNORED_NAME = re.compile(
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


def usable_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Returns those whose values are literal, and name nothing outside the project."""
    return {
        name: value
        for name, value in variables.items()
        if name.isidentifier()
        and not _IGNORED_NAME.fullmatch(name)
        and UNKNOWN not in value
        and value.isprintable()
        and len(value) <= 1000
        and not _SERVER.search(value)
        and not _OUTSIDE_PATH.search(value.replace(PROJECT_ROOT, "."))
    }


def import_roots(python_path: str, directory: str, layout: Layout) -> list[str]:
    """Returns the folders of the project that a value of PYTHONPATH names."""
    paths = (join_path(directory, entry) for entry in python_path.split(":") if entry)
    return [path for path in paths if path in layout.directories]
