"""Names the package or the Python behind a fault, and the version bound that would avoid it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from repairer.patch.patch import Files
from repairer.text import one_line
from repairer.upgrades import ruff_fixes, stdlib
from repairer.upgrades.faults import RETIREMENT, Fault, Kind
from repairer.upgrades.installed import PYTHON, Installed, Package
from repairer.upgrades.replacements import changelog_entries, find_replacement, statements_about
from repairer.verification.dependency_updates import Update
from repairer_sandboxes.manifests import (
    PACKAGE_MANIFESTS,
    dependency_versions,
    is_manifest,
    normalised,
    text_of,
)

_VERSION = re.compile(r"\b(?:in|since|of|version)\s+(?:[A-Za-z]+\s+){0,2}v?(\d+\.\d+)", re.I)
_CLASSIFIER = re.compile(r"Programming Language :: Python :: (3\.\d+)")
_LOWER_BOUND = re.compile(r"(?:^|>=?|~=|==|\^)\s*(\d+(?:\.\d+)*)")
_SETUPTOOLS_BOUND = "setuptools<81"  # As the warning in its last releases advises.


@dataclass(frozen=True)
class Cause:
    """A fault, with the package that it is about."""

    fault: Fault
    package: Package
    is_upgrade: bool  # Otherwise the fault may as well be a mistake.

    @property
    def finding(self) -> str:
        """What happened, as a sentence without its full stop."""
        fault, package = self.fault, self.package.label
        if fault.kind is Kind.CALL:
            return f"{fault.place} fails in its use of {fault.label}, from {package}"
        missing = "no longer has" if self.is_upgrade else "does not have"
        state = "deprecates" if fault.is_warning else missing
        return f"{package} {state} {fault.label}, which {fault.place} uses"


class Bound(NamedTuple):
    """An upper bound on a package's version. The lowest of several satisfies them all."""

    version: Version
    advice: str


def find_causes(faults: Iterable[Fault], installed: Installed) -> list[Cause]:
    """Return a cause for each distinct fault that is about Python or an installed package."""
    found = ((fault, _package(fault, installed)) for fault in dict.fromkeys(faults))
    return [Cause(f, package, is_upgrade(f, installed)) for f, package in found if package]


def _package(fault: Fault, installed: Installed) -> Package | None:
    return installed.package(fault) or (installed.python if stdlib.removed_in(fault.name) else None)


def is_upgrade(fault: Fault, installed: Installed) -> bool:
    """Return whether the name is known to have worked in an earlier version, so is no mistake."""
    package = _package(fault, installed)
    if package is None:
        return False
    if any(map(RETIREMENT.search, statements_about(fault, installed))):
        return True
    if fault.kind is Kind.CALL:
        return False
    if fault.through:  # A released package would not misspell it.
        return True
    if replacement := find_replacement(fault, installed):
        return not replacement.basis.is_guess
    if package.name == PYTHON:  # The list holds whole modules, in which a name may be misspelt.
        return bool(stdlib.removed_in(fault.name)) and not installed.similar(fault.name)
    return bool(changelog_entries(fault, package) or ruff_fixes.ask_about_name(fault.name).remark)


def origin_of_version(package: Package, files: Files, update: Update) -> str:
    """Return a sentence on how this version came to be installed."""
    name = normalised(package.name)
    if package.name == PYTHON:
        newest = newest_listed_python(files)
        is_newer = predates(package, files)
        return f"The project lists Python only up to {newest}." if is_newer else ""
    if bump := next((bump for bump in update.bumps if bump.name == name), None):
        return f"{package.name} was updated by {bump.label}."
    for path, specifier in _specifiers(name, files):
        if _is_pin(specifier):
            return f"{path} pins {package.name} to {specifier.lstrip('=')}."
    return f"No recent commit updated {package.name}, and the project does not pin it."


def find_bound(cause: Cause, installed: Installed, files: Files, update: Update) -> Bound:
    """Return the requirement with which the fault would not occur."""
    package, name = cause.package, normalised(cause.package.name)
    current = _parsed(package.version)
    if version := _retired_in(cause, installed):
        return Bound(_parsed(version), f"`{name}<{version}` should restore the build")
    earlier = [bump.old for bump in update.bumps if bump.name == name]
    earlier += [specifier for _, specifier in _specifiers(name, files)]
    if package.name == PYTHON:
        earlier = [newest_listed_python(files) or ""]
    for specifier in earlier:
        found = _LOWER_BOUND.search(specifier)
        if found and (known := _parsed(found[1])) < current:
            if package.name == PYTHON:
                above = Version(f"{known.major}.{known.minor + 1}")
                return Bound(above, f"`python<{above}` should restore the build")
            if _is_pin(specifier):
                return Bound(known, f"`{name}<={known}` should restore the build")
            if known.major < current.major:
                above = Version(str(known.major + 1))
                return Bound(above, f"`{name}<{above}` would probably restore the build")
    text = f"the build needs `{name}<{current}`, and perhaps a much earlier version"
    return Bound(current, text)


def missing_module_advice(fault: Fault) -> str | None:
    """Return advice on a module that environments once had without asking for it."""
    if fault.name == "pkg_resources":
        return f"`pkg_resources` came with setuptools; `{_SETUPTOOLS_BOUND}` still has it."
    return None


def _retired_in(cause: Cause, installed: Installed) -> str | None:
    """Return the version that removed the name or, for a warning, the one that deprecated it."""
    fault, package = cause.fault, cause.package
    versions = [v for text in statements_about(fault, installed) for v in _VERSION.findall(text)]
    if fault.kind is not Kind.CALL:
        versions += [version for version, _ in changelog_entries(fault, package)]
    if package.name == PYTHON and not fault.is_warning:
        versions += filter(None, [stdlib.removed_in(fault.name)])
    if fault.kind is Kind.NAME and not versions:
        versions = _VERSION.findall(ruff_fixes.ask_about_name(fault.name).remark)
    past = sorted((v for v in versions if _parsed(v) <= _parsed(package.version)), key=_parsed)
    return past[0 if fault.is_warning else -1] if past else None


def newest_listed_python(files: Files) -> str | None:
    """Return the newest version of Python among the project's classifiers."""
    listed = [v for path in PACKAGE_MANIFESTS for v in _CLASSIFIER.findall(text_of(files, path))]
    return max(listed, key=_parsed, default=None)


def predates(python: Package, files: Files) -> bool:
    """Return whether the project lists only earlier versions of Python."""
    newest = newest_listed_python(files)
    return newest is not None and _parsed(newest) < _parsed(python.version)


def describe_for_model(causes: Iterable[Cause], files: Files, update: Update) -> str:
    """Return the installed versions and their changelogs' entries, for a prompt."""
    lines = []
    for cause in causes:
        package = cause.package
        lines.append(f"{cause.finding}. {origin_of_version(package, files, update)}".strip())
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


def _is_pin(specifier: str) -> bool:
    return bool(re.fullmatch(r"(==)?\d[\w.]*", specifier))


def _parsed(version: str) -> Version:
    with suppress(InvalidVersion):
        return Version(version)
    return Version("0")
