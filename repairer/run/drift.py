"""Warning of installed versions that differ from the project's lock, where that could matter."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from repairer.run.lifecycle import Run
from repairer.text import some_of
from repairer.verify.baseline import Baseline
from repairer_sandboxes.building import pins
from repairer_sandboxes.building.declared import Files, normalised
from repairer_sandboxes.building.plan import Plan
from repairer_sandboxes.environment import installed_versions
from repairer_sandboxes.reports import TestReport

_TOP_LEVEL = re.compile(r"^(\w+)[/.]", re.MULTILINE)


def warn_of_drift(run: Run, files: Files, python: Path, baseline: Baseline) -> None:
    loaded, reports = baseline.loaded_modules.installed_modules, baseline.reports.values()
    for warning in drift_warnings(files, python, loaded, reports):
        run.note(warning, warning=True)


def drift_warnings(
    files: Files, python: Path, loaded_modules: Iterable[str], reports: Iterable[TestReport]
) -> list[str]:
    """Names the packages at another version that the project imports or a failure mentions.

    `loaded_modules` are the top-level modules that the test run imported from the environment.
    """
    plan, lock = Plan(files), pins.lock_file(files)
    paths = [lock] if lock else plan.requirements_files
    if not paths or not python.is_absolute():  # The tests may run in an image.
        return []
    # Every test imports pytest, and its version is seldom why one fails.
    relevant = plan.imports.anywhere - {"pytest"}
    if loaded := set(loaded_modules):  # Another test runner does not say what it loaded.
        relevant &= loaded
    messages = " ".join(report.failure.message for report in reports if report.failure)
    packages = _packages_providing(relevant | set(re.findall(r"\w+", messages)), python)
    versions = installed_versions(python, os.environ)
    installed = {name: version for name, version in versions.items() if name in packages}
    return [
        f"The environment disagrees with {path}: {some_of(drift)}; sync it, or pass --build-env."
        for path in paths
        if (drift := pins.disagreements(pins.pins(files, path), installed))
    ]


def _packages_providing(modules: set[str], python: Path) -> set[str]:
    """The packages that are named like one of these modules, or that list it among their files."""
    packages = set(map(normalised, modules))
    for record in python.parents[1].glob("lib*/python*/*-packages/*.dist-info/RECORD"):
        with suppress(OSError):
            listing = record.read_text(errors="replace") if record.is_file() else ""
            if not modules.isdisjoint(_TOP_LEVEL.findall(listing)):
                packages.add(normalised(record.parent.name.partition("-")[0]))
    return packages
