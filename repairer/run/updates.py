"""What a run makes of a dependency update: it is the code that has to follow."""

import json
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from repairer.run.lifecycle import Run
from repairer.stops import Stop
from repairer.text import some_of
from repairer.verify.bumps import MOST_BUMPS, Update, find_bumps, is_manifest
from repairer.workspace.changes import RecentChange
from repairer.workspace.history import read_history
from repairer.workspace.snapshot import Snapshot
from repairer_sandboxes.building.plan import is_met
from repairer_sandboxes.jobs import Request
from repairer_sandboxes.pool import Pool

_ASK_VERSIONS = """\
import json
from importlib import metadata
found = {}
for name in %s:
    try:
        found[name] = metadata.version(name)
    except Exception:
        pass
print("\\n" + json.dumps(found))
"""


def find_update(
    run: Run, snapshot: Snapshot, changes: Sequence[RecentChange], pool: Pool
) -> Update:
    if not run.settings.since and snapshot.commit and any(map(is_manifest, snapshot)):
        with suppress(Stop):  # A bot's update is the last commit; a first commit has no parent.
            changes = read_history(snapshot, f"{snapshot.commit}^")
    bumps = find_bumps(changes)
    if not bumps:
        return Update()
    code = _ASK_VERSIONS % json.dumps([bump.name for bump in bumps[:MOST_BUMPS]])
    job = Request(mode="fresh", startup_seconds=60, snippet=code, detail=True)
    answer, installed = pool.run(job, {}, run.cancel).exit_info.output, {}
    with suppress(msgspec.DecodeError):
        installed = msgspec.json.decode(answer.strip().rpartition("\n")[2], type=dict[str, str])
    run.note(f"Recently updated: {some_of([f'{b.name} ({b.old} to {b.new})' for b in bumps])}.")
    for bump in bumps:
        wanted = bump.name + "==" * bump.new[:1].isdigit() + bump.new
        if bump.name in installed and not is_met(wanted, installed):
            run.note(
                f"The project now asks for {bump.name} {bump.new}, but the tests run with "
                f"{installed[bump.name]}; update the environment, or pass --build-env.",
                warning=True,
            )
    return Update(bumps, installed)
