"""Recognising failures that come from what the sandbox withholds: a network, a variable or a file.

Such a test may well pass on the user's machine, so its failure is never a reason to edit code.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from repairer.locate.failures import CHECK, COMPILER
from repairer.settings.model import Settings
from repairer.text import one_line
from repairer.verification.baseline import Baseline, as_lines
from repairer.verification.ids import file_part
from repairer.workspace import scan
from repairer.workspace.snapshot import Snapshot, read_regular_file
from repairer_sandboxes.messages import Failure, TestReport
from repairer_sandboxes.protocol import guest_variables

_NO_NETWORK = re.compile(
    r"Connection refused|Connect call failed|Network is unreachable|could not connect to server"
    r"|failure in name resolution|Name or service not known|Failed to resolve"
    r"|connection to server .* failed|Can't connect to .*server",
    re.IGNORECASE,
)
_MOCKING = re.compile(r"mock|patch|fake|stub|side_effect", re.IGNORECASE)
# The messages of these failures quote the test's own data.
_ASSERTION_KINDS = ("AssertionError", "Failed", "DocTestFailure", CHECK, COMPILER)

_VARIABLE_READ = re.compile(r"""(?:environ(?:\[|\.get\()|getenv\()\s*["'](\w+)["']""")
_VARIABLE_CONSTANT = re.compile(rf"^(\w+)\b[^=\n]*=.*{_VARIABLE_READ.pattern}", re.MULTILINE)
_VARIABLE_DEFINITION = re.compile(rb"^\s*(?:export\s+)?([A-Za-z_]\w*)\s*=", re.MULTILINE)
_WORKFLOW_SECRET = re.compile(rb"^\s*(\w+):\s*[\"']?\$\{\{\s*secrets\.", re.MULTILINE)
_MISSING_SETTING = re.compile(r"variable|environ|not (set|found|defined)|required|missing", re.I)
_DOTENV_PATTERNS = (".env", ".env.*", "*.env")
_PATH_IN_MESSAGE = re.compile(r"""["']([^"'\n]+)["']|([\w.@+-]*(?:/[\w.@+-]+)+)""")
_MISSING_FILE = re.compile(r"No such file|not found|does not exist|exists|is_?(file|dir)", re.I)


@dataclass(frozen=True)
class Need:
    """Something that a test lacks in the sandbox."""

    what: str  # Follows "needs".
    remedy: str


class Withheld:
    def __init__(
        self, snapshot: Snapshot, baseline: Baseline, settings: Settings, environ: Mapping[str, str]
    ) -> None:
        self._snapshot, self._baseline, self._environ = snapshot, baseline, environ
        self._network = None if settings.network == "none" else settings.network
        self._passed_variables = {*settings.env, *guest_variables("/tmp"), "PATH", "PWD"}
        self._mounts = [Path(mount) for mount in settings.mount]

    def needs(self, reports: Iterable[TestReport]) -> dict[str, Need]:
        """Return, by test, what each failed for lack of, if the sandbox withheld it."""
        found = {}
        for report in reports:
            failure = report.failure
            if failure is None or failure.kind in (CHECK, COMPILER):
                continue
            need = (
                self._network_need(failure)
                or self._variable_need(report, failure)
                or self._file_need(failure)
            )
            if need:
                found[report.id] = need
        return found

    def unset_variable(self, report: TestReport) -> str | None:
        """Return the variable whose absence failed the test, though nobody is known to set it."""
        if report.failure is None or report.failure.kind != "KeyError":
            return None
        names = _variables_in_error(report.failure)
        return next((name for name in names if not self._test_controls(name, report)), None)

    def _network_need(self, failure: Failure) -> Need | None:
        found = failure.kind not in _ASSERTION_KINDS and _NO_NETWORK.search(failure.message)
        if not found:
            return None
        if any(_is_simulated(found[0], self._text(frame.path)) for frame in failure.frames[:1]):
            return None
        what = f"a service that it cannot reach ({one_line(failure.message)})"
        if self._network:
            return Need(
                what, f"start it on the network {self._network}, and pass its address with --env"
            )
        return Need(what, "the sandbox has no network, so pass --network host")

    def _variable_need(self, report: TestReport, failure: Failure) -> Need | None:
        for name in (*_variables_in_error(failure), *self._variables_read_as_none(report, failure)):
            if name in self._passed_variables or self._test_controls(name, report):
                continue
            what = f"the variable {name}"
            if name in self._environ:
                return Need(what, f"pass --env {name}")
            if dotenv := self._dotenv_by_variable.get(name):
                return Need(f"{what} from {dotenv}, which is not copied", self._mount(dotenv))
            if name in self._expected_variables:
                return Need(what, f"export it, and pass --env {name}")
        return None

    def _file_need(self, failure: Failure) -> Need | None:
        if failure.kind != "FileNotFoundError" and not _MISSING_FILE.search(failure.message):
            return None
        for match in _PATH_IN_MESSAGE.finditer(failure.message):
            if path := self._left_out(match[1] or match[2]):
                return Need(f"{path}, which git ignores and which is not copied", self._mount(path))
        return None

    def _variables_read_as_none(self, report: TestReport, failure: Failure) -> Iterator[str]:
        """Yield the variables that are read where the test fails, if it fails on a None."""
        if "None" not in failure.message:
            return
        lines = {(frame.path, frame.line) for frame in failure.frames}
        for path, numbers in as_lines(report.lines).items():
            lines.update((path, n) for n in numbers if not self._baseline.spectrum.count(path, n))
        for path in sorted({path for path, _ in lines}):
            text = self._text(path)
            code = "\n".join(
                line for number, line in enumerate(text.split("\n"), 1) if (path, number) in lines
            )
            yield from _VARIABLE_READ.findall(code)
            words = set(re.findall(r"\w+", code))
            yield from (name for constant, name in self._constants if constant in words)

    def _test_controls(self, name: str, report: TestReport) -> bool:
        """Whether the test's file sets or clears the variable, so that the shell has no say."""
        path = self._baseline.collection.files.get(file_part(report.id), file_part(report.id))
        changes = rf"(setenv|delenv|environ\.pop)\(\s*.{name}\b|patch\.dict.*(clear|{name})"
        return bool(re.search(changes, self._text(path)))

    def _left_out(self, written: str) -> str | None:
        """Return the outermost part of a path that the project has on disk and the copy lacks."""
        root = self._snapshot.root
        path = Path(os.path.normpath(root / written))
        if path == root or not path.is_relative_to(root) or not os.path.exists(path):
            return None
        if any(path.is_relative_to(mount) for mount in self._mounts):
            return None
        parts = path.relative_to(root).parts
        if parts[0] == ".git" or any(map(scan.is_clutter_dir, parts)):
            return None
        prefixes = ("/".join(parts[:length]) for length in range(1, len(parts) + 1))
        missing = next((prefix for prefix in prefixes if prefix not in self._copied), None)
        return None if missing in self._snapshot.links else missing

    def _mount(self, path: str) -> str:
        absolute = self._snapshot.root / path
        shown = path if self._snapshot.root == Path.cwd() else str(absolute)
        return f"pass --mount {shlex.quote(shown)}"

    @cached_property
    def _copied(self) -> set[str]:
        """The snapshot's files, and the directories above them."""
        paths = {*self._snapshot, *self._snapshot.empty_folders}
        return paths | {parent.as_posix() for path in paths for parent in Path(path).parents}

    @cached_property
    def _constants(self) -> list[tuple[str, str]]:
        """Module-level names that are read from variables, each with its variable."""
        texts = map(self._text, sorted(self._baseline.imported))
        return [pair for text in texts for pair in _VARIABLE_CONSTANT.findall(text)]

    @cached_property
    def _dotenv_by_variable(self) -> dict[str, str]:
        """The variables of the `.env` files that were left out. Their values are never kept."""
        root = self._snapshot.root
        found: dict[str, str] = {}
        directories = [path for path in sorted(self._copied) if path not in self._snapshot]
        shallow = [root / path for path in directories if path.count("/") < 2]
        for file in (f for d in shallow for pattern in _DOTENV_PATTERNS for f in d.glob(pattern)):
            path = file.relative_to(root).as_posix()
            if path not in self._snapshot and file not in self._mounts:
                with suppress(OSError):
                    for name in _VARIABLE_DEFINITION.findall(read_regular_file(file)[0]):
                        found.setdefault(name.decode(), path)
        return found

    @cached_property
    def _expected_variables(self) -> set[str]:
        """The variables that the project expects to be set: in `.env.example`, or as CI secrets."""
        names: list[bytes] = []
        for path in self._snapshot:
            if Path(path).name.startswith(".env."):
                names += _VARIABLE_DEFINITION.findall(self._snapshot[path])
            elif path.startswith(".github/workflows/"):
                names += _WORKFLOW_SECRET.findall(self._snapshot[path])
        return {name.decode() for name in names}

    def _text(self, path: str) -> str:
        return self._snapshot.get(path, b"").decode(errors="replace")


def _is_simulated(error: str, test_source: str) -> bool:
    """Whether the test hands the error to a mock, to see how the code copes with it."""
    return error in test_source and bool(_MOCKING.search(test_source))


def _variables_in_error(failure: Failure) -> list[str]:
    """Return the names that the error may be giving as those of missing variables."""
    if failure.kind == "KeyError":
        reads_environment = any("environ" in frame.source for frame in failure.frames[-1:])
        return re.findall(r"^'(\w+)'$", failure.message) if reads_environment else []
    if failure.kind not in _ASSERTION_KINDS and _MISSING_SETTING.search(failure.message):
        # Libraries for settings name it in a sentence, and pydantic does so in lower case.
        names = re.findall(r"\b[A-Z][A-Z0-9_]{2,}\b", failure.message)
        fields = re.findall(r"^(\w+)\n\s+Field required", failure.message, re.MULTILINE)
        return names + [field.upper() for field in fields]
    return []
