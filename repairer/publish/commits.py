"""Making the one commit, naming its branch, and knowing such a commit again."""

import hashlib
import os
import re
from collections.abc import Sequence

from repairer.patch.model import Patch
from repairer.text import count, shorten
from repairer.workspace.committed import PLAIN, CommittedFiles
from repairer.workspace.scratch import Commit, Scratch

BRANCH_PREFIX = "repairer/"

# It names the commit's own tree, so it stops being true as soon as anyone amends the content.
_TRAILER = "Repairer-Verified-Tree"
_IDENTITY = {"NAME": "repairer", "EMAIL": "repairer@noreply.invalid"}
_MOST_TESTS = 10


def branch_name(commit: str, prefix: str, failure: Sequence[str]) -> str:
    words = [commit, prefix, *sorted(failure)]
    digest = hashlib.sha256("\0".join(words).encode(errors="backslashreplace")).hexdigest()
    return f"{BRANCH_PREFIX}{commit[:7]}-{digest[:8]}"


def commit_title(targets: Sequence[str], patch: Patch) -> str:
    if not targets:
        return f"Repair {_tame(patch.paths[0])}"
    first = targets[0].partition("[")[0].rpartition("::")[2]
    more = f" and {count(len(targets) - 1, 'more test')}" * (len(targets) > 1)
    return f"Repair {_tame(first)}{more}"


def commit_message(targets: Sequence[str], patch: Patch, onto: str) -> str:
    paragraphs = [commit_title(targets, patch)]
    if targets:
        listed = "\n".join(f"- {_tame(test, 200)}" for test in targets[:_MOST_TESTS])
        paragraphs.append(f"Failing before this change, and passing with it:\n{listed}")
    paragraphs.append("Verified by repairer in a fresh sandbox.")
    if onto.startswith("dependabot/"):  # Else Dependabot stops keeping its branch up to date.
        paragraphs.append("[dependabot skip]")
    return "\n\n".join(paragraphs)


def is_ours(commit: Commit) -> bool:
    return f"{_TRAILER}: {commit.tree}" in commit.message.splitlines()


def make_commit(
    scratch: Scratch, files: CommittedFiles, prefix: str, patch: Patch, text: str
) -> str:
    scratch.git("read-tree", files.commit)
    lines = []
    for path, data in patch.contents(files).items():
        if data is None:
            mode, blob = "0", "0" * len(files.commit)
        else:
            mode = files.entries[path].mode if path in files else PLAIN
            stored = files.as_stored(path, data)
            blob = _id(scratch.git("hash-object", "-w", "--no-filters", "--stdin", stdin=stored))
        lines.append(os.fsencode(f"{mode} {blob}\t{prefix}{path}\0"))
    scratch.git("update-index", "-z", "--index-info", stdin=b"".join(lines))
    tree = _id(scratch.git("write-tree", "--missing-ok"))  # A partial clone lacks other folders.
    identity = {
        name: os.environ.get(name) or value
        for role in ("AUTHOR", "COMMITTER")
        for part, value in _IDENTITY.items()
        for name in [f"GIT_{role}_{part}"]
    }
    signed = f"{text}\n\n{_TRAILER}: {tree}\n".encode()
    return _id(scratch.git("commit-tree", "-p", files.commit, tree, stdin=signed, env=identity))


def _id(output: bytes) -> str:
    return output.decode().strip()


def _tame(text: str, limit: int = 60) -> str:
    """A title has no code spans, so no mention, reference or `[skip ci]` may be left in it."""
    text = re.sub(r"[^\w./:-]+|://", "_", text.replace("[", "-").replace("]", ""))
    return shorten(re.sub(r"(?i)\b(gh|www|skip)[-.]", r"\1_", text), limit)
