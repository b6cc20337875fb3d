"""Decides, without running it, whether a patch changes the code or its judge."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from repairer.guard import names
from repairer.guard.paths import escape, matcher, name_of
from repairer.patch.model import Files, Patch


@dataclass(frozen=True)
class Inspection:
    refusals: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    added_tests: tuple[str, ...] = ()


class Guard:
    def __init__(
        self,
        files: Files,
        *,
        test_files: Collection[str] = (),
        plugin_files: Collection[str] = (),
        links: Collection[str] = (),
        allow_edit: Sequence[str] = (),
        protect: Sequence[str] = (),
    ) -> None:
        self._judges = {*test_files, *plugin_files}
        self._links = {link.lower() for link in links}
        self._allowed = matcher(allow_edit)
        self._protected = matcher(protect)

    def editable(self, path: str) -> bool:
        if escape(path, self._links) or self._protected(path):
            return False
        return self._allowed(path) or not (
            path in self._judges
            or name_of(path) == "conftest.py"
            or any(map(names.TEST_FOLDER.match, path.split("/")))
            or names.settings_role(path, in_package=False)
        )

    def inspect(self, patch: Patch) -> Inspection:
        return Inspection(tuple(f"{p} is protected." for p in patch.paths if not self.editable(p)))
