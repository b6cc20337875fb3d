"""Uses django-upgrade, one fixer at a time. It only parses the code that it is given."""

import ast
import difflib
import re
from collections.abc import Collection

from repairer.patch.patch import Files
from repairer.python.source import load_source
from repairer.upgrades.faults import Fault
from repairer.upgrades.installed import Installed
from repairer.upgrades.names import FileNames, top_level
from repairer_sandboxes.parsing import safe_parsing

DJANGO = "django"


def installed_version(fault: Fault, installed: Installed) -> str | None:
    """Return Django's version, if the fault is about Django."""
    package = installed.package(fault) if top_level(fault.name) == DJANGO else None
    return package.version if package else None


def ask_about_name(name: str, version: str) -> str | None:
    """Return the qualified name that replaces one of Django's, if nothing else has to change."""
    owner, _, word = name.rpartition(".")
    for sample in (
        f"from {owner} import {word}\n{word}(a, b)\n",
        f"from {owner} import {word}\n{word}(a)\n",
    ):
        fixed = _fixed(sample, "sample.py", version, None)
        names = FileNames({"sample.py": fixed.encode()}, "sample.py")
        match names.code.tree.body[-1:]:
            case [ast.Expr(ast.Call(callee, _, []))] if names.qualified(callee) != name:
                return names.qualified(callee)
    return None


def find_fixer(fault: Fault, files: Files, version: str) -> str | None:
    """Return the fixer that changes the failing line, or removes a name that is in the error."""
    from django_upgrade.data import FIXERS

    source = load_source(files[fault.path])
    named = re.findall(r"(?<=['`])\w+(?=['`])|\w+_\w+", fault.message)
    for fixer in sorted(FIXERS):
        fixed = _fixed(source.text, fault.path, version, {fixer})
        if fault.line in changed_lines(source.text, fixed):
            return fixer
        if any(fixed.count(word) < source.text.count(word) for word in named):
            return fixer
    return None


def apply_fixer(fixer: str, text: str, path: str, version: str) -> str:
    return _fixed(text, path, version, {fixer})


def changed_lines(old: str, new: str) -> Collection[int]:
    """Return the lines of the old text that the new one lacks."""
    if old == new:
        return ()
    matcher = difflib.SequenceMatcher(None, old.splitlines(), new.splitlines(), autojunk=False)
    changed = (each for each in matcher.get_opcodes() if each[0] != "equal")
    return {line + 1 for _, start, stop, _, _ in changed for line in range(start, stop)}


def _fixed(text: str, path: str, version: str, fixers: set[str] | None) -> str:
    from django_upgrade.data import Settings
    from django_upgrade.main import apply_fixers

    major, minor = map(int, re.findall(r"\d+", f"{version}.0")[:2])
    with safe_parsing():
        return apply_fixers(text, Settings((major, minor), only_fixers=fixers), path)
