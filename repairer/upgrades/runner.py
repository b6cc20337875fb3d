"""Recognises failures that a newer pytest or plugin causes. No import leads to those."""

import ast
import re
from collections.abc import Iterable

from repairer.patch.patch import Files
from repairer.python.source import FunctionNode, load_source
from repairer.text import one_line
from repairer.upgrades.age import Age, parse_version
from repairer.upgrades.bounds import as_of, earlier_version
from repairer.upgrades.installed import Installed, Package
from repairer_sandboxes.messages import Failure, TestReport

_NO_FIXTURE = re.compile(r"fixture '(\w+)' not found")
_WITHOUT_NOSE = parse_version("8")


def advice(failures: Iterable[TestReport], files: Files, pytest: Package, age: Age) -> str | None:
    """Return sentences on the first failure that is due to pytest itself, with a bound."""
    for failure in filter(None, (report.failure for report in failures)):
        is_doctest = failure.kind.startswith("DocTest")
        if failure.raised_in and not (failure.frames or is_doctest):
            return (
                f"{pytest.label} refuses the tests ({one_line(failure.message, 240)}). "
                f"If an upgrade caused that, {earlier_version(pytest, age)}."
            )
        if parse_version(pytest.version) >= _WITHOUT_NOSE and (place := _setup(failure, files)):
            return (
                f"{pytest.label} no longer calls a method named `setup`, as at {place}. Until it "
                f"is renamed to `setup_method`, `pytest<{_WITHOUT_NOSE}` should restore the build."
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


def _setup(failure: Failure, files: Files) -> str | None:
    """Return the place of a nose-style `setup` method that would have set the missing attribute."""
    if failure.kind != "AttributeError" or not failure.frames:
        return None
    path = failure.frames[-1].path
    tree = load_source(files.get(path, b"")).tree
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, FunctionNode) and node.name == "setup":
            attributes = (each for each in ast.walk(node) if isinstance(each, ast.Attribute))
            stored = (each.attr for each in attributes if isinstance(each.ctx, ast.Store))
            if any(f"has no attribute '{name}'" in failure.message for name in stored):
                return f"{path}:{node.lineno}"
    return None
