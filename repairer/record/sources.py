"""Putting source files in the record, so that a viewer needs nothing else."""

from collections.abc import Iterable

from repairer.patch.model import Files
from repairer.record.events import SourceShown
from repairer.record.recorder import Recorder


def show_sources(recorder: Recorder, files: Files, paths: Iterable[str]) -> None:
    for path in paths:
        if path not in recorder.state.sources and path in files:
            recorder.emit(SourceShown(path, files[path].decode(errors="replace")))
