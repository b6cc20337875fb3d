"""The cache of a model's replies, on the caller's disk: a folder for a task, a file for a reply."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from repairer.batch.orders import CachedReply
from repairer.workspace.store import write_whole

_KEY = re.compile(r"[0-9a-f]+-[0-9]+")


def load_replies(directory: Path) -> dict[str, CachedReply]:
    """Whatever is unreadable is asked for again."""
    replies = {}
    for file in directory.glob("*.json"):
        with suppress(OSError, msgspec.DecodeError):
            replies[file.stem] = msgspec.json.decode(file.read_bytes(), type=CachedReply)
    return replies


def save_replies(directory: Path, replies: Mapping[str, CachedReply]) -> None:
    for key in filter(_KEY.fullmatch, replies):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(directory / f"{key}.json", msgspec.json.encode(replies[key]))
