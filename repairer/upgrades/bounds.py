"""Finds the bound on a package's version with which a fault would not occur."""

import re
from collections.abc import Iterable
from datetime import timedelta
from typing import NamedTuple

from packaging.version import Version

from repairer.upgrades import porting, ruff_fixes, stdlib
from repairer.upgrades.age import Age, parse_version
from repairer.upgrades.causes import Cause, is_pin
from repairer.upgrades.faults import CONSTRUCTS, Fault, Kind
from repairer.upgrades.installed import PYTHON, Installed, Package
from repairer.upgrades.replacements import changelog_entries, statements_about
from repairer_sandboxes.manifests import normalised

_VERSION = re.compile(r"\b(?:in|since|of|version)\s+(?:[A-Za-z]+\s+){0,2}v?(\d+\.\d+)", re.I)
_LOWER_BOUND = re.compile(r"(?:^|>=?|~=|==|\^)\s*(\d+(?:\.\d+)*)")
_SETUPTOOLS_BOUND = "setuptools<81"  # As the warning in its last releases advises.


class Bound(NamedTuple):
    """An upper bound on a package's version. The lowest of several satisfies them all."""

    version: Version
    advice: str


def find_bound(cause: Cause, installed: Installed, specifiers: Iterable[str], age: Age) -> Bound:
    """Return the bound. `specifiers` are what the project has asked of the package."""
    name, current = normalised(cause.package.name), parse_version(cause.package.version)
    if version := _retired_in(cause, installed):
        return Bound(parse_version(version), f"`{name}<{version}` should restore the build")
    if cause.package.name == PYTHON and age.listed_python:
        above = Version(f"3.{Version(age.listed_python).minor + 1}")
        return Bound(above, f"`python<{above}`, as the project lists, should restore the build")
    for specifier in specifiers:
        found = _LOWER_BOUND.search(specifier)
        if found and (known := parse_version(found[1])) < current:
            if is_pin(specifier):
                return Bound(known, f"`{name}<={known}` should restore the build")
            if known.major < current.major and not age.unchanged_since:
                above = Version(str(known.major + 1))
                return Bound(above, f"`{name}<{above}` would probably restore the build")
    return Bound(current, earlier_version(cause.package, age))


def earlier_version(package: Package, age: Age) -> str:
    """Return advice on a package of which no version is known to work."""
    name = normalised(package.name)
    if age.unchanged_since and package.name != PYTHON:
        return f"the {name} of the last commit's time should restore the build ({as_of(age)})"
    return f"the build needs `{name}<{package.version}`, and perhaps a much earlier version"


def as_of(age: Age) -> str:
    """Return the command that installs the versions from the time of the last commit."""
    assert age.unchanged_since
    return f"`uv pip install --exclude-newer {age.unchanged_since + timedelta(days=1)}`"


def missing_module_advice(fault: Fault) -> str | None:
    """Return advice on a module that environments once had without asking for it."""
    if fault.is_missing_module and (package := stdlib.PACKAGE_BY_REMOVED_MODULE.get(fault.name)):
        requirement = f"{package}; python_version >= '{stdlib.removed_in(fault.name)}'"
        return f"To keep `{fault.name}` on this Python, add the dependency `{requirement}`."
    if fault.name == porting.PKG_RESOURCES:
        return f"`pkg_resources` came with setuptools; `{_SETUPTOOLS_BOUND}` still has it."
    if fault.name == "setuptools":
        return "Before Python 3.12, every new virtual environment had setuptools."
    if fault.is_missing_module and fault.name in ("six", "pytz"):
        return f"{fault.name} is missing; install it, and add it to the project's dependencies."
    return None


def _retired_in(cause: Cause, installed: Installed) -> str | None:
    """Return the version that removed the name or, for a warning, the one that deprecated it."""
    fault, package = cause.fault, cause.package
    if fault.kind is Kind.CONSTRUCT:
        return CONSTRUCTS[fault.name].refused_in
    texts = (text for text, _ in statements_about(fault, installed))
    versions = [version for text in texts for version in _VERSION.findall(text)]
    if fault.kind is not Kind.CALL:
        versions += [version for version, _ in changelog_entries(fault, package)]
        versions += [note.version for note in installed.notes(fault) if note.version]
    if package.name == PYTHON and not fault.is_warning:
        if fault.kind in (Kind.NAME, Kind.MEMBER):
            versions += filter(None, [stdlib.removed_in(fault.name)])
        if older := installed.in_older_python(fault):
            versions.append(f"3.{older.minor + 1}")
    if fault.kind is Kind.NAME and not versions:
        versions = _VERSION.findall(ruff_fixes.ask_about_name(fault.name).remark)
    current = parse_version(package.version)
    past = sorted((v for v in versions if parse_version(v) <= current), key=parse_version)
    return past[0 if fault.is_warning else -1] if past else None
