"""What one run stores for later ones: baselines, and the bytecode that a baseline used.

A file that is missing or unreadable is no error, since all of it can be made again.
"""

import hashlib
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from repairer import __version__
from repairer.patch.patch import Patch
from repairer.run.run import Run
from repairer.settings.model import Settings
from repairer.verification.baseline import Baseline
from repairer.verification.suite import Suite
from repairer.workspace.snapshot import Snapshot
from repairer.workspace.store import write_atomically

CACHE_DIR = "baselines"

# A quicker suite is run again, which also gives a flaky test another chance to show itself.
_WORTH_SHARING_SECONDS = 10
# A test may begin to fail with the date, and the change must not be blamed for that.
_CHANGE_BASE_SECONDS = 3600


class BaselineCache:
    """Stored baselines: the run's own for resuming, and shared ones.

    A search shares the baseline of a slow suite. `verify` shares that of a change's base for a
    while, since the change is likely to be edited and verified again. It also shares that of an
    accepted change, on which the next one may build.
    """

    def __init__(self, run: Run, snapshot: Snapshot, suite: Suite, test_changes: Patch) -> None:
        settings, sandbox = run.settings, suite.pool.sandbox
        inputs = (
            (__version__, snapshot.digest, str(snapshot.root), sandbox.name, sandbox.fingerprint),
            (suite.pool.project.test_args, settings.target, float(settings.test_timeout)),
            snapshot.commit,  # The tests see a git repository.
            (settings.sandbox_memory, settings.sandbox_disk),
            (settings.network, settings.env, settings.mount, suite.pool.project.variables),
            (suite.commands, settings.junit_xml, test_changes),
        )
        self._run = run
        self._is_base_of_change = bool(run.state.change and run.state.change.paths)
        name = f"baseline-{_digest(inputs)}.json"
        self._own = run.directory / name
        self._directory = run.directory.parent / CACHE_DIR
        self._shared = self._directory / (f"recent-{name}" if self._is_base_of_change else name)

    def load(self) -> Baseline | None:
        self._remove_expired()
        for path in (self._own, self._shared):
            with suppress(OSError, msgspec.DecodeError):
                return msgspec.json.decode(path.read_bytes(), type=Baseline)
        return None

    def save(self, baseline: Baseline) -> None:
        write_atomically(self._own, msgspec.json.encode(baseline))
        self.share(baseline)

    def share(self, baseline: Baseline) -> None:
        """Store the baseline for other runs, if they can rely on it and it saves them time."""
        is_wanted = self._run.shares_baseline or baseline.seconds >= _WORTH_SHARING_SECONDS
        # "Already passing" must never come from a cache, so something must fail or have changed.
        is_shared = is_wanted and bool(baseline.targets)
        if self._is_base_of_change:  # A chance failure must not excuse a test in later runs.
            is_shared = not baseline.flakiness and not any(
                map(baseline.timed_out, baseline.failing)
            )
        if is_shared and _is_self_contained(self._run.settings) and not self._shared.exists():
            _write_shared(self._shared, msgspec.json.encode(baseline))

    def _remove_expired(self) -> None:
        for path in self._directory.glob("recent-*"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _CHANGE_BASE_SECONDS:
                    path.unlink()


class BytecodeStore:
    """The bytecode that the last baseline of this project used in this environment."""

    def __init__(self, run: Run, snapshot: Snapshot, suite: Suite) -> None:
        name = f"bytecode-{_digest((str(snapshot.root), suite.pool.sandbox.environment))}.msgpack"
        self._path = run.directory.parent / CACHE_DIR / name
        # Code from an earlier checkout must not reach a network, a secret or the host's files.
        self._is_enabled = _is_self_contained(run.settings) and suite.pool.sandbox.name != "process"
        self._loaded: dict[str, bytes] = {}

    def load(self) -> dict[str, bytes]:
        if self._is_enabled:
            with suppress(OSError, msgspec.DecodeError):
                data = self._path.read_bytes()
                self._loaded = msgspec.msgpack.decode(data, type=dict[str, bytes])
        return self._loaded

    def save(self, bytecode: Mapping[str, bytes]) -> None:
        if self._is_enabled and bytecode != self._loaded:
            _write_shared(self._path, msgspec.msgpack.encode(bytecode))


def remove_cached(runs_dir: Path) -> int:
    """Remove the shared baselines and the bytecode, and return the number of baselines."""
    directory = runs_dir / CACHE_DIR
    baselines = list(directory.glob("*baseline-*.json"))
    for path in (*baselines, *directory.glob("bytecode-*.msgpack")):
        path.unlink(missing_ok=True)
    return len(baselines)


def _is_self_contained(settings: Settings) -> bool:
    """Return whether nothing comes from outside the sandbox, where it may change between runs."""
    return not (settings.network or settings.env or settings.mount)


def _digest(inputs: object) -> str:
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]


def _write_shared(path: Path, data: bytes) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_atomically(path, data)
