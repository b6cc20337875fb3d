"""Carrying a run's folder between the caller and a worker that shares no disk with it."""

import json
import re
from pathlib import Path

import msgspec
from msgspec.structs import replace

from repairer.batch.orders import Outcome
from repairer.record.events import RunStarted, RunStopped
from repairer.record.reader import RECORD_NAME
from repairer.record.result import Result
from repairer.workspace.snapshot import MANIFEST_NAME, load_snapshot
from repairer.workspace.store import ObjectStore, write_whole

_PLAIN_NAME = re.compile(r"\w[\w.-]*")


def with_run_files(outcome: Outcome, directory: Path) -> Outcome:
    files = {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}
    objects = list(set(load_snapshot(directory).values())) if MANIFEST_NAME in files else []
    return replace(outcome, files=files, objects=objects)


def keep_run(outcome: Outcome, runs_dir: Path, root: str | None, lent: str | None = None) -> Result:
    """Stores the run as if it had been made here, on the folder `root`.

    It may replace no run but `lent`, the one that the worker was sent.
    """
    result, files = outcome.result, dict(outcome.files)
    if not (result.run_id and result.record and files):
        return result
    if not all(map(_PLAIN_NAME.fullmatch, (result.run_id, *files))):
        raise ValueError("it names a file outside its run")
    directory = runs_dir / result.run_id

    record = _relocated(files.pop(RECORD_NAME), directory, root)
    if root and MANIFEST_NAME in files:
        manifest = json.loads(files[MANIFEST_NAME]) | {"root": root}
        files[MANIFEST_NAME] = json.dumps(manifest).encode()
    directory.mkdir(mode=0o700, parents=True, exist_ok=result.run_id == lent)
    store = ObjectStore(runs_dir)
    with store.locked(exclusive=False):
        for data in outcome.objects:
            store.add(data)
        for name, data in (*files.items(), (RECORD_NAME, record)):  # The record makes it a run.
            write_whole(directory / name, data)
    return _moved(result, directory)


def _moved(result: Result, directory: Path) -> Result:
    def here(path: str | None) -> str | None:
        return path and str(directory / Path(path).name)

    there = Path(result.record).parent if result.record else directory
    return replace(
        result,
        message=result.message.replace(str(there), str(directory)),
        record=here(result.record),
        patch_file=here(result.patch_file),
        partial_patch_file=here(result.partial_patch_file),
    )


def _relocated(record: bytes, directory: Path, root: str | None) -> bytes:
    """It keeps its own stop: after an interrupted publishing, that still says `accepted`."""
    first, *middle, last = record.rstrip(b"\n").split(b"\n")
    started = msgspec.json.decode(first, type=RunStarted)
    stopped = msgspec.json.decode(last, type=RunStopped)
    started.path, stopped.result = root or started.path, _moved(stopped.result, directory)
    return b"\n".join([msgspec.json.encode(started), *middle, msgspec.json.encode(stopped), b""])
