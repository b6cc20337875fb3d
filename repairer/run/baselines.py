"""Keeping baselines: with the run, for a resumption, and by their inputs, for slow suites."""

import hashlib
from contextlib import suppress
from pathlib import Path

import msgspec

from repairer import __version__
from repairer.patch.model import Patch
from repairer.run.inputs import commands_of
from repairer.settings.model import Settings
from repairer.verify.baseline import Baseline
from repairer.workspace.snapshot import Snapshot
from repairer.workspace.store import write_whole
from repairer_sandboxes.protocol import Sandbox

CACHE_DIR = "baselines"

# A quicker suite is run again, which also gives a flaky test another chance to show itself.
_WORTH_SHARING_SECONDS = 10


class BaselineStore:
    """A cache: whatever is missing or unreadable is measured again."""

    def __init__(
        self,
        run_dir: Path,
        snapshot: Snapshot,
        sandbox: Sandbox,
        settings: Settings,
        own_test: Patch,
    ) -> None:
        inputs = (
            (__version__, snapshot.digest, str(snapshot.root), sandbox.name, sandbox.fingerprint),
            (settings.test_args, settings.target, float(settings.test_timeout)),
            snapshot.commit,  # The tests see a git repository.
            (settings.sandbox_memory, settings.sandbox_disk),
            (settings.network, settings.env, settings.mount),
            (commands_of(settings), settings.junit_xml, own_test),
        )
        name = f"baseline-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]}.json"
        self._own, self._shared = run_dir / name, run_dir.parent / CACHE_DIR / name
        # What comes from outside the sandbox may have changed since another run.
        self._shareable = not (settings.network or settings.env or settings.mount)

    def load(self) -> Baseline | None:
        for path in (self._own, self._shared):
            with suppress(OSError, msgspec.DecodeError):
                return msgspec.json.decode(path.read_bytes(), type=Baseline)
        return None

    def save(self, baseline: Baseline, even_if_quick: bool) -> None:
        data = msgspec.json.encode(baseline)
        write_whole(self._own, data)
        # Only with failures to fix: "already passing" is never answered from memory.
        wanted = even_if_quick or baseline.seconds >= _WORTH_SHARING_SECONDS
        if wanted and baseline.targets and self._shareable:
            self._shared.parent.mkdir(mode=0o700, exist_ok=True)
            write_whole(self._shared, data)
