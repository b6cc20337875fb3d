"""What goes into a saved patch, and under which name."""

import re
from pathlib import Path
from typing import NamedTuple

from repairer.patch.render import render
from repairer.record.nodes import Node
from repairer.record.state import RunState

_VERIFIED_NAME = "fix.patch"


class PatchFile(NamedTuple):
    name: str
    data: bytes
    verified: bool
    description: str


def patch_file(record: Path, state: RunState, node: Node) -> PatchFile:
    run = re.sub(r"\W", "", state.started.run_id)[-6:] if state.started else ""
    if node.accepted:
        try:
            data = (record.parent / _VERIFIED_NAME).read_bytes()
            return PatchFile(f"fix-{run}.patch", data, True, "This is the verified patch.")
        except OSError:
            # A record's text may have lost bytes: secrets, and any that are not UTF-8.
            why = f"it was rebuilt from the record, because {_VERIFIED_NAME} is not beside it"
    else:
        why = f"node {node.id} was not accepted (its state is {node.status})"
    description = f"UNVERIFIED: {why}."
    # `git apply` and `patch` skip whatever comes before the first header.
    data = f"# {description}\n".encode() + render(node.patch, state.sources)
    return PatchFile(f"unverified-{run}-node{node.id}.patch", data, False, description)
