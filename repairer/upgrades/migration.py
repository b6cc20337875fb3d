"""Replaces one retired name after another, since fixing an import often uncovers the next."""

import logging
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from repairer.patch.patch import Files, Patch, PatchedFiles
from repairer.upgrades import django_fixes, porting
from repairer.upgrades.causes import is_upgrade
from repairer.upgrades.constructs import Place
from repairer.upgrades.faults import Fault, Kind, find_faults
from repairer.upgrades.imports import without_unused_import
from repairer.upgrades.installed import PYTHON, Installed
from repairer.upgrades.mock_targets import with_new_mock_targets
from repairer.upgrades.names import FileNames, is_within, top_level
from repairer.upgrades.replacements import Basis, Replacement, find_replacements
from repairer.upgrades.rewriting import Rewritten, rewrite
from repairer.upgrades.shared_results import shared_results, unadapted_places, with_adapted_variable
from repairer.upgrades.six_fixes import SIX
from repairer.upgrades.uses import mentions
from repairer_sandboxes.manifests import mentions_package
from repairer_sandboxes.messages import TestReport

_log = logging.getLogger(__name__)

_MAX_ROUNDS = 30  # Each runs the failing tests.
_OF_PYTZ = re.compile(rb"""\.(localize|normalize|zone)\b|is_dst|timezone\(['"][a-z]""")


@dataclass
class Migration:
    """The replacements that were made, and what they leave. Lines are those without the patch."""

    patch: Patch
    failures: Sequence[TestReport]  # With the patch.
    places: dict[Replacement, set[Place]] = field(default_factory=dict)
    left: dict[Replacement, set[Place]] = field(default_factory=dict)  # They may be other objects.
    protected: dict[Replacement, set[Place]] = field(default_factory=dict)


class Migrator:
    """Migrates one project. `run_failing` returns the failures that a patch leaves.

    A project `is_dated` if it was written for an older environment than the one that it runs in.
    `consult_earlier_versions` adds to `installed` what those say, which is slow.
    """

    def __init__(
        self,
        files: Files,
        installed: Installed,
        editable: Callable[[str], bool],
        run_failing: Callable[[Patch], Sequence[TestReport]],
        may_guess: bool,
        is_dated: bool,
        consult_earlier_versions: Callable[[], None] = lambda: None,
    ) -> None:
        self._consult_earlier_versions = consult_earlier_versions
        self._files = files
        self._installed = installed
        self._editable = editable
        self._run_failing = run_failing
        self._may_guess = may_guess
        self.is_dated = is_dated
        self._rejected: set[Replacement] = set()  # These guesses failed too.

    def migrate(self, patch: Patch, failures: Sequence[TestReport]) -> Migration:
        """Return the migration that starts from this patch and its failures."""
        migration = self._replace_all(Migration(patch, failures))
        while wrong := _failed_guesses(migration, self._files):
            self._rejected |= wrong
            migration = self._replace_all(Migration(patch, failures))
        if fallback := self._bundled_version(migration):
            other = Migration(patch, failures)
            self._apply(fallback, set(), other)
            other.failures = self._run_failing(other.patch)
            still_fails = self._bundled_version(self._replace_all(other))
            is_incomplete = fallback in other.protected  # As when the tests have to move too.
            if is_incomplete or not still_fails:
                return other
        return migration

    def _bundled_version(self, migration: Migration) -> Replacement | None:
        """Return the move to a package's own copy of its last version, if tests fail in it."""
        faults = find_faults(migration.failures, PatchedFiles(self._files, migration.patch))
        for fault in faults.values() if self.is_dated and self._may_guess else ():
            new = porting.BUNDLED.get(top_level(fault.name))
            if new and not is_within(fault.name, new) and self._installed.look_up(new).exists:
                return Replacement(Fault(Kind.NAME, top_level(new)), new, Basis.BUNDLED, module=new)
        return None

    def new_dependencies(self, migration: Migration) -> list[str]:
        """Return the packages that the replacements import, and that the project does not name."""
        needed = {
            top_level(name)
            for each in migration.places
            for name in each.needs
            if top_level(name) not in (top_level(each.fault.name), *sys.stdlib_module_names)
        }
        return sorted(name for name in needed if not mentions_package(self._files, name))

    def unadapted(self, migration: Migration, replacement: Replacement) -> set[Place]:
        """Return the lines that may still treat the replacement's result like the old one."""
        paths = {path for path, _ in migration.places[replacement]}
        found = unadapted_places(
            PatchedFiles(self._files, migration.patch), paths, replacement.needs
        )
        return {_in_original(migration.patch, path, line) for path, line in found}

    def fails_on_upgrade(self, patch: Patch, failures: Sequence[TestReport]) -> bool:
        """Return whether one of the failures is known to be an upgrade's."""
        faults = set(find_faults(failures, PatchedFiles(self._files, patch)).values())
        about_names = (fault for fault in faults if fault.kind is not Kind.CALL)
        return any(is_upgrade(fault, self._installed) for fault in about_names)

    def _replace_all(self, migration: Migration) -> Migration:
        for _ in range(_MAX_ROUNDS):
            before = PatchedFiles(self._files, migration.patch)
            sites: dict[Fault, list[Fault]] = defaultdict(list)
            for fault in find_faults(migration.failures, before).values():
                if fault.through == porting.NOSE:
                    sites[replace(fault, name=fault.through)].append(fault)
                elif not fault.through:
                    sites[fault].append(fault)
            for fault, same in sites.items():
                failing = {_in_original(before.patch, each.path, each.line) for each in same}
                self._repair(fault, failing, migration)
            if migration.patch == before.patch:
                break
            migration.failures = self._run_failing(migration.patch)
        return migration

    def _repair(self, fault: Fault, failing: set[Place], migration: Migration) -> None:
        files = PatchedFiles(self._files, migration.patch)
        is_needless = self.is_dated and is_needless_import(fault, files)
        if is_needless and fault.name == SIX:
            self._apply(Replacement(fault, "", Basis.PYUPGRADE, fixer=SIX), failing, migration)
        elif replacement := self._replacement(fault, files):
            self._apply(replacement, failing, migration)
        elif is_needless or (fault.kind is Kind.NAME and self._is_retired_module(fault)):
            self._replace_members(fault, failing, migration)

    def _replace_members(self, module: Fault, failing: set[Place], migration: Migration) -> None:
        """Replace each thing that is used from a module, since each may have gone elsewhere."""
        files = PatchedFiles(self._files, migration.patch)

        def replacement_for(name: str) -> Replacement | None:
            """Return the replacement for the name, or else for its owner, such as its enum."""
            if name == module.name:
                return None
            found = self._replacement(replace(module, name=name, message="", through=""), files)
            return found or replacement_for(name.rpartition(".")[0])

        # It is of no use to replace only some in the file that fails.
        if not all(map(replacement_for, _used_members(files, module.path, module.name))):
            return
        paths = _files_mentioning(files, module)
        used = {name for path in paths for name in _used_members(files, path, module.name)}
        # Functions come before classes, since a recipe may take in the object that is passed.
        found = map(replacement_for, sorted(used, reverse=True))
        for replacement in filter(None, dict.fromkeys(found)):
            self._apply(replacement, failing, migration)
        self._drop_import(module, migration)

    def _replacement(self, fault: Fault, files: Files) -> Replacement | None:
        found = self._best(fault)
        if found is None or found.basis.is_guess:
            found = self._django_fix(fault, files) or found
        if (found is None or found.basis.is_guess) and self._was_removed_by_package(fault):
            self._consult_earlier_versions()
            found = self._best(fault)
        _log.debug("%s at %s is replaced by %s", fault.label, fault.place, found and found.label)
        return found if found and (self._may_guess or not found.basis.is_guess) else None

    def _best(self, fault: Fault) -> Replacement | None:
        candidates = find_replacements(fault, self._installed, self.is_dated)
        return next((each for each in candidates if each not in self._rejected), None)

    def _was_removed_by_package(self, fault: Fault) -> bool:
        if fault.is_warning or fault.kind not in (Kind.NAME, Kind.MEMBER, Kind.KEYWORD):
            return False
        package = self._installed.package(fault)
        return package is not None and package.name != PYTHON

    def _django_fix(self, fault: Fault, files: Files) -> Replacement | None:
        version = django_fixes.installed_version(fault, self._installed)
        if version and (fixer := django_fixes.find_fixer(fault, files, version)):
            return Replacement(fault, "", Basis.DJANGO_UPGRADE, fixer=fixer, version=version)
        return None

    def _is_retired_module(self, fault: Fault) -> bool:
        if fault.is_warning:
            return self._installed.look_up(fault.name).module == fault.name
        if not (fault.is_missing_module or fault.message.startswith("cannot import name")):
            return False
        has_lost_it = self.is_dated and "." in fault.name  # Its package is installed.
        return has_lost_it or is_upgrade(fault, self._installed)

    def _apply(self, replacement: Replacement, failing: set[Place], migration: Migration) -> None:
        patch, fault = migration.patch, replacement.fault

        def replaced(files: Files, path: str) -> Rewritten:
            fails_here = any(each == path for each, _ in failing)
            numbers = range(1, files[path].count(b"\n") + 2) if fails_here else ()
            lines = [line for line in numbers if _in_original(patch, path, line) in failing]
            return rewrite(files, path, replacement, lines)

        named = Fault(Kind.NAME, top_level(fault.name)) if replacement.fixer else fault
        self._edit_files(replacement, named, replaced, migration)
        needs = set(replacement.needs)
        if migration.patch != patch and fault.kind is Kind.NAME and len(needs) == 1:
            mocks = partial(with_new_mock_targets, old=fault.name, new=needs.pop())
            self._edit_files(replacement, fault, mocks, migration)
        changed = {path for path, _ in migration.places.get(replacement, ())}
        files = PatchedFiles(self._files, migration.patch)
        for shared in shared_results(files, sorted(changed), replacement.needs):
            adapted = partial(with_adapted_variable, shared=shared)
            self._edit_files(replacement, Fault(Kind.NAME, shared.variable), adapted, migration)
        if replacement in migration.left:
            migration.left[replacement] -= migration.places.get(replacement, set())

    def _edit_files(
        self,
        replacement: Replacement,
        named: Fault,
        edit: Callable[[Files, str], Rewritten],
        migration: Migration,
    ) -> None:
        """Edit each file that mentions a name, and record the lines under the replacement."""
        files = PatchedFiles(self._files, migration.patch)
        changed = {}
        for path in _files_mentioning(files, named):
            result = edit(files, path)
            done = migration.places if self._editable(path) else migration.protected
            for record, found in ((done, result.lines), (migration.left, result.left)):
                if places := {_in_original(files.patch, path, line) for line in found}:
                    record.setdefault(replacement, set()).update(places)
            if self._editable(path):
                changed[path] = result.data
        migration.patch = files.edited(changed)

    def _drop_import(self, fault: Fault, migration: Migration) -> None:
        files = PatchedFiles(self._files, migration.patch)
        paths = filter(self._editable, _files_mentioning(files, fault))
        migration.patch = files.edited(
            {path: without_unused_import(files, path, fault.name) for path in paths}
        )


def is_needless_import(fault: Fault, files: Files) -> bool:
    """Return whether a module is missing that is not declared, and that Python makes needless.

    The project relied on another package to install it.
    """
    if not fault.is_missing_module or fault.through or mentions_package(files, fault.name):
        return False
    if fault.name == "pytz":  # Its zones have more members, and it ignores the case of a name.
        return not any(_OF_PYTZ.search(files[path]) for path in files if path.endswith(".py"))
    return fault.name == SIX


def may_be_replaced(fault: Fault) -> bool:
    """Return whether a fault is of a kind that a migration can repair."""
    ported_whole = (django_fixes.DJANGO, *porting.BUNDLED)
    return fault.kind is not Kind.CALL or top_level(fault.name) in ported_whole


def _failed_guesses(migration: Migration, files: Files) -> set[Replacement]:
    """Return the guesses that fail too, or are on a line that raises."""
    patch, failures = migration.patch, migration.failures
    frames = (r.failure.frames[-1] for r in failures if r.failure and r.failure.frames)
    raising = {_in_original(patch, frame.path, frame.line) for frame in frames}
    failing = {fault.name for fault in find_faults(failures, PatchedFiles(files, patch)).values()}
    return {
        each
        for each, places in migration.places.items()
        if each.basis.is_guess and (each.name in failing or places & raising)
    }


def _files_mentioning(files: Files, fault: Fault) -> list[str]:
    return sorted(path for path in files if path.endswith(".py") and mentions(files[path], fault))


def _used_members(files: Files, path: str, module: str) -> list[str]:
    """Return the names in the module that a file uses."""
    names = FileNames(files, path).references.values()
    used = {name.removesuffix(".*") for name in names if is_within(name, module)}
    # Of `a.b` and `a.b.c`, only the longer is a use.
    return sorted(n for n in used - {module} if not any(o.startswith(f"{n}.") for o in used))


def _in_original(patch: Patch, path: str, line: int) -> Place:
    change = next((change for change in patch.changes if change.path == path), None)
    return path, change.original_line(line) if change else line
