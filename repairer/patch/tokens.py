"""A patch's size, in finer units than lines."""

import re
from collections import Counter

from repairer.patch.model import Files, Patch, split_lines

_TOKEN = re.compile(rb"\w+|\S")


def changed_tokens(patch: Patch, files: Files) -> int:
    """How many words and signs it removes, or how many it adds if that is more."""
    old, new = Counter[bytes](), Counter[bytes]()
    for change in patch.changes:
        lines = split_lines(files.get(change.path, b""))
        for hunk in change.hunks:
            old.update(_TOKEN.findall(b"".join(lines[hunk.start : hunk.stop])))
            new.update(_TOKEN.findall(hunk.data))
    return max((old - new).total(), (new - old).total())
