"""Names the package or the Python behind a fault, and how that version came to be installed."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from repairer.patch.patch import Files
from repairer.text import one_line
from repairer.upgrades import porting, ruff_fixes, stdlib
from repairer.upgrades.age import Age
from repairer.upgrades.faults import RETIREMENT, Fault, Kind, own_modules
from repairer.upgrades.installed import PYTHON, Installed, Package
from repairer.upgrades.replacements import find_replacement, statements_about
from repairer.verification.dependency_updates import Update
from repairer_sandboxes.manifests import dependency_versions, is_manifest, normalised
from repairer_sandboxes.messages import TestReport

_IMPORT = re.compile(rb"^\s*(?:from|import) (\w+)", re.MULTILINE)
_SELDOM_THE_CAUSE = ("mock", "pytest", "setuptools", "six")
_MAX_LOOKED_UP = 8
_MAX_PACKAGES = 3


@dataclass(frozen=True)
class Cause:
    """A fault, with the package that it is about."""

    fault: Fault
    package: Package
    is_upgrade: bool  # Otherwise the fault may as well be a mistake.
    name_exists: bool = False  # Then only this way of using it fails.

    @property
    def finding(self) -> str:
        """What happened, as a sentence without its full stop."""
        fault, package = self.fault, self.package.label
        if fault.kind is Kind.CALL or (self.name_exists and not fault.is_warning):
            return f"{fault.place} fails in its use of {fault.label}, from {package}"
        verbs = ("has", "have") if fault.kind in (Kind.NAME, Kind.MEMBER) else ("accepts", "accept")
        missing = f"no longer {verbs[0]}" if self.is_upgrade else f"does not {verbs[1]}"
        state = "deprecates" if fault.is_warning else missing
        return f"{package} {state} {fault.label}, which {fault.place} uses"


def find_causes(faults: Iterable[Fault], installed: Installed, age: Age) -> list[Cause]:
    """Return a cause for each distinct fault that is about Python or an installed package."""
    causes = []
    for fault in dict.fromkeys(faults):
        if package := _package(fault, installed):
            has_worked = bool(age.unchanged_since) and not _looks_mistaken(fault, installed)
            exists = fault.kind is Kind.NAME and installed.look_up(fault.name).exists
            causes.append(Cause(fault, package, has_worked or is_upgrade(fault, installed), exists))
    return causes


def _looks_mistaken(fault: Fault, installed: Installed) -> bool:
    is_name = fault.kind in (Kind.NAME, Kind.MEMBER)
    return bool(installed.similar(fault.name)) if is_name else fault.kind is Kind.CALL


def _package(fault: Fault, installed: Installed) -> Package | None:
    return installed.package(fault) or (installed.python if stdlib.removed_in(fault.name) else None)


def is_upgrade(fault: Fault, installed: Installed) -> bool:
    """Return whether the name is known to have worked in an earlier version, so is no mistake."""
    if fault.name == porting.PKG_RESOURCES:
        return True
    package = _package(fault, installed)
    if package is None:
        return False
    if any(RETIREMENT.search(text) for text, _ in statements_about(fault, installed)):
        return True
    if fault.kind in (Kind.CALL, Kind.ARGUMENT, Kind.CONSTRUCT):
        return False
    # A released package would not misspell it.
    if fault.through or installed.in_older_python(fault):
        return True
    if replacement := find_replacement(fault, installed):
        return not replacement.basis.is_guess
    if package.name == PYTHON:  # The list holds whole modules, in which a name may be misspelt.
        return bool(stdlib.removed_in(fault.name)) and not installed.similar(fault.name)
    return fault.kind is Kind.NAME and bool(ruff_fixes.ask_about_name(fault.name).remark)


def packages_in_use(
    failures: Iterable[TestReport], files: Files, installed: Installed
) -> list[Package]:
    """Return the packages that the failing files import, then those that other files do."""
    frames = (frame for each in failures if each.failure for frame in each.failure.frames[::-1])
    failing = [frame.path for frame in frames if frame.path in files]
    paths = [path for path in dict.fromkeys([*failing, *files]) if path.endswith(".py")]
    imported = Counter(name.decode() for path in paths for name in _IMPORT.findall(files[path]))
    near = (
        name.decode() for path in dict.fromkeys(failing) for name in _IMPORT.findall(files[path])
    )
    left_out = {*sys.stdlib_module_names, *own_modules(files), *_SELDOM_THE_CAUSE}
    names = dict.fromkeys([*near, *(name for name, _ in imported.most_common())])
    outside = [name for name in names if name not in left_out][:_MAX_LOOKED_UP]
    packages = filter(None, (installed.package(Fault(Kind.NAME, name)) for name in outside))
    return list(islice(packages, _MAX_PACKAGES))


def origin_of_version(package: Package, files: Files, update: Update, age: Age) -> str:
    """Return a sentence on how this version came to be installed."""
    name = normalised(package.name)
    if package.name == PYTHON:
        listed = age.listed_python
        return f"The project lists Python only up to {listed}." if listed else ""
    if bump := next((bump for bump in update.bumps if bump.name == name), None):
        return f"{package.name} was updated by {bump.label}."
    for path, specifier in _specifiers(name, files):
        if is_pin(specifier):
            return f"{path} pins {package.name} to {specifier.lstrip('=')}."
    return f"No recent commit updated {package.name}, and the project does not pin it."


def earlier_specifiers(package: Package, files: Files, update: Update) -> list[str]:
    """Return the version before an update, and then what each manifest asks for."""
    name = normalised(package.name)
    before_update = [bump.old for bump in update.bumps if bump.name == name]
    return before_update + [specifier for _, specifier in _specifiers(name, files)]


def describe_for_model(causes: Iterable[Cause], files: Files, update: Update, age: Age) -> str:
    """Return the installed versions and their changelogs' entries, for a prompt."""
    lines = []
    for cause in causes:
        package = cause.package
        lines.append(f"{cause.finding}. {origin_of_version(package, files, update, age)}".strip())
        for path, specifier in _specifiers(normalised(package.name), files):
            lines.append(f"{path} asks for {package.name} {one_line(specifier) or '(any version)'}")
        lines += [f"Changelog of {package.name} {v}: {text}" for v, text in package.changelog]
    return "\n".join(dict.fromkeys(lines))


def _specifiers(name: str, files: Files) -> Iterator[tuple[str, str]]:
    """Yield each manifest that names the package, lock files first, with what it asks for."""
    paths = (path for path in files if path.count("/") <= 1 and is_manifest(path))
    for path in sorted(paths, key=lambda path: ("lock" not in path, path)):
        if (specifier := dependency_versions(path, files[path]).get(name)) is not None:
            yield path, specifier


def is_pin(specifier: str) -> bool:
    return bool(re.fullmatch(r"(==)?\d[\w.]*", specifier))
