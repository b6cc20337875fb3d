"""`repairer clean`: removes only what this tool made, and nothing that a live run uses."""

import shutil
from pathlib import Path

from repairer.cli.output import say
from repairer.record.runs import list_runs, runs_dir_of
from repairer.run.baselines import CACHE_DIR
from repairer.text import count
from repairer.workspace.snapshot import remove_unused_objects
from repairer_sandboxes.building.cache import remove_environments
from repairer_sandboxes.docker.daemon import remove_leftovers
from repairer_sandboxes.protocol import MB, SandboxUnavailable


def clean_command(runs_too: bool, runs_dir: str | None) -> None:
    try:
        containers, images = remove_leftovers()
        say(f"Removed {count(containers, 'container')} and {count(images, 'image')}.")
    except SandboxUnavailable as error:
        say(f"Skipped containers and images: {error}.")
    say(f"Removed {count(remove_environments(), 'built environment')}.")
    directory = runs_dir_of(runs_dir)
    if runs_too:
        say(f"Deleted {count(_delete_ended_runs(directory), 'run')}.")
    cached = list((directory / CACHE_DIR).glob("baseline-*.json"))
    for path in cached:
        path.unlink(missing_ok=True)
    freed = remove_unused_objects(directory) / MB
    say(f"Removed {count(len(cached), 'cached baseline')} and {freed:.1f} MB of unused snapshots.")


def _delete_ended_runs(directory: Path) -> int:
    # A folder counts as ours only if it holds a record that names it.
    ours = [
        run
        for run in list_runs(directory)
        if run.started and run.started.run_id == run.directory.name
    ]
    ended = [
        run.directory for run in ours if run.outcome != "running" and not run.directory.is_symlink()
    ]
    for run_dir in ended:
        shutil.rmtree(run_dir)
    return len(ended)
