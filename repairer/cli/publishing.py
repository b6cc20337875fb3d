"""`repairer publish`."""

import os
from pathlib import Path
from typing import Any

from repairer.cli.choosing import chosen_record
from repairer.cli.running import report, report_without_run
from repairer.publish.finished import Finished, load_finished
from repairer.publish.options import Publishing
from repairer.record.runs import runs_dir_of
from repairer.record.state import RunState
from repairer.run.inputs import absolute
from repairer.run.publishing import publish, record_result
from repairer.settings.load import load_settings
from repairer.stops import Stop, bad_input


def publish_command(
    run: str | None, to: str | None, as_json: bool, runs_dir: str | None, **flags: Any
) -> int:
    options = Publishing.take_from(flags)
    try:
        if not options:
            raise bad_input("Say what to publish: --push, --pr, --comment or --push-to-head.")
        runs = runs_dir_of(runs_dir)
        finished = load_finished(chosen_record(run, runs))
        checkout = absolute(to) if to else _default_checkout(finished, runs)
        guard = {name: flags[name] or None for name in ("allow_edit", "protect")}
        settings = load_settings(guard, checkout, os.environ)
    except Stop as stop:
        return report_without_run(stop, as_json)
    result = publish(finished, checkout, options, settings)
    if result.url and result.patch_file:
        record_result(result)
    return report(RunState(), result, as_json)


def _default_checkout(run: Finished, runs_dir: Path) -> Path:
    """A record from elsewhere may not choose which repository it is pushed to."""
    local = run.directory.parent == runs_dir.resolve() and not os.environ.get("GITHUB_EVENT_PATH")
    if local and run.state.started and os.path.isdir(run.state.started.path):
        return Path(run.state.started.path)
    return absolute(".")
