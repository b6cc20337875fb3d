"""Which parts of a passing patch may be dropped, if the tests pass without them.

A rule edits blindly, so each of its hunks must be needed. An author, such as a model, means more
than the tests can see: the same fix in a twin class, a docstring, the removal of dead code.
"""

import re
from collections.abc import Collection, Iterator
from posixpath import basename

from msgspec.structs import replace

from repairer.patch.patch import FileHunk, Files, Patch, touches
from repairer.python.source import load_source
from repairer.record.state import Node

_BINDING = re.compile(
    r"^\s*(?:(?:async\s+)?def|class)\s+(\w+)|^\s*(\w+)\s*(?::[^=\n]+)?=[^=]", re.M
)
_IMPORT = re.compile(r"^\s*(?:from\s+\S+\s+)?import\s+(.+)", re.M)


def smaller_patches(patch: Patch, chosen: Node, files: Files) -> Iterator[Patch]:
    """Yield the patches to try in place of `patch`, which is what is left of the chosen node's."""
    if chosen.is_rule_based:
        removals = _blind_edits(patch, chosen)
    else:
        removals = _abandoned_attempts(patch, chosen, files)
    for dropped in removals:
        smaller = _without(patch, dropped)
        if smaller and not any(_defines_name_for(each, smaller) for each in dropped):
            yield smaller


def without_previous_edit(node: Node) -> Patch | None:
    """Return a rule's patch without its parent's edit, if that is blind too and lies elsewhere."""
    parent = node.parent
    if not (parent and node.is_rule_based and parent.is_rule_based):
        return None
    dropped = parent.own_hunks
    kept = [each for each in node.patch.hunks if each not in dropped]
    if not set(dropped).issubset(node.patch.hunks) or any(touches(each, kept) for each in dropped):
        return None
    # An edit that rewrote an earlier one cannot be dropped without losing that too.
    earlier = parent.parent.patch.hunks if parent.parent else ()
    return _without(node.patch, dropped) if set(earlier).issubset(kept) else None


def _blind_edits(patch: Patch, chosen: Node) -> Iterator[Collection[FileHunk]]:
    """Yield each hunk alone, except those of an author's patch that the rules have built on."""
    authored = next(node for node in reversed(chosen.lineage()) if not node.is_rule_based)
    return ([each] for each in patch.hunks if not touches(each, authored.patch.hunks))


def _abandoned_attempts(patch: Patch, chosen: Node, files: Files) -> Iterator[Collection[FileHunk]]:
    """Yield the hunks of each earlier attempt that the author has left behind.

    Such an attempt gained nothing, and the author then worked only elsewhere, and does not mention
    its places. It goes whole or not at all, as its hunks may belong together.
    """
    account = " ".join((chosen.proposed.summary, chosen.proposed.explanation))
    mentioned = {*re.findall(r"\w+", account), *re.findall(r"[\w-]+\.\w+", account)}
    for attempt in chosen.lineage()[:-1]:
        if attempt.parent is None or attempt.improved or attempt.passing:
            continue
        own, earlier = attempt.own_hunks, attempt.parent.patch.hunks
        is_intact = set(patch.hunks).issuperset(own) and not any(touches(h, earlier) for h in own)
        if not own or not is_intact:
            continue
        rest = [each for each in patch.hunks if each not in own]
        places = {(each.path, _function_name(each, files)) for each in own}
        if any((each.path, _function_name(each, files)) in places for each in rest):
            continue
        lost_files = {each.path for each in own} - {each.path for each in rest}
        if mentioned.isdisjoint([*(name for _, name in places), *map(basename, lost_files)]):
            yield own


def _function_name(edit: FileHunk, files: Files) -> str:
    """Return the name of the function that the hunk edits, or an empty string."""
    line = edit.hunk.start + 1 if edit.hunk.removed else edit.hunk.start
    function = load_source(files.get(edit.path, b"")).function_at(line)
    return function.node.name if function else ""


def _without(patch: Patch, dropped: Collection[FileHunk]) -> Patch:
    changes = []
    for change in patch.changes:
        kept = tuple(hunk for hunk in change.hunks if (change.path, hunk) not in dropped)
        if kept or not change.hunks:  # A change without hunks adds or deletes an empty file.
            changes.append(replace(change, hunks=kept))
    return Patch(tuple(changes))


def _defines_name_for(edit: FileHunk, rest: Patch) -> bool:
    """Return whether the hunk adds a name that the other hunks in its file use.

    Dropping it could cause a NameError on a path that the tests never take.
    """
    imports = _IMPORT.findall(edit.hunk.text)
    if edit.hunk.removed and not imports:
        return False  # It edits a definition that exists without it.
    names = {name for match in _BINDING.findall(edit.hunk.text) for name in match if name}
    names.update(re.findall(r"\w+", " ".join(imports)))
    others = (hunk for path, hunk in rest.hunks if path == edit.path)
    return any(not names.isdisjoint(re.findall(r"\w+", other.text)) for other in others)
