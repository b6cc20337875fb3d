"""Recognises failures that a newer pytest or plugin causes. No import leads to those."""

import re
from collections.abc import Iterable

from repairer.text import one_line
from repairer.upgrades.age import Age
from repairer.upgrades.bounds import as_of, earlier_version
from repairer.upgrades.installed import Installed, Package
from repairer_sandboxes.messages import TestReport

_NO_FIXTURE = re.compile(r"fixture '(\w+)' not found")
# These are about the project, though raised outside it: by a `mock.patch` decorator, or afterwards.
_FOUND_BY_RUNNER = re.compile(r"does not have the attribute|unraisable exception|Exception ignored")


def advice(failures: Iterable[TestReport], pytest: Package, age: Age) -> str | None:
    """Return sentences on the first failure that is due to pytest itself, with a bound."""
    for failure in filter(None, (report.failure for report in failures)):
        # A plugin may raise the project's own ImportError anew, without the project's frames.
        is_projects = failure.kind.startswith(("DocTest", "ImportError"))
        is_projects |= bool(_FOUND_BY_RUNNER.search(failure.message))
        if failure.raised_in and not (failure.frames or is_projects):
            return (
                f"{pytest.label} refuses the tests ({one_line(failure.message, 240)}). "
                f"If an upgrade caused that, {earlier_version(pytest, age)}."
            )
    return None


def fixture_advice(failures: Iterable[TestReport], installed: Installed, age: Age) -> str | None:
    """Return a sentence on the installed plugins that may have had a missing fixture."""
    messages = (report.failure.message for report in failures if report.failure)
    fixture = next(filter(None, map(_NO_FIXTURE.match, messages)), None)
    if not (fixture and (plugins := installed.plugins_mentioning(fixture[1]))):
        return None
    names = " or ".join(plugin.label for plugin in plugins)
    remedy = (
        f"; {as_of(age)} installs the versions of the last commit" if age.unchanged_since else ""
    )
    return f"An earlier version of {names} may have had that fixture{remedy}."
