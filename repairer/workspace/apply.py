"""Applies a patch to the user's directory, completely or not at all."""

import os
import shutil
import signal
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from repairer.patch.patch import FileChange, Patch, UnsafePatch, split_lines
from repairer.patch.paths import check_path
from repairer.stops import Stop, StopReason, bad_input
from repairer.system import ENDING_SIGNALS
from repairer.text import some_of
from repairer.workspace.snapshot import Snapshot, read_regular_file
from repairer.workspace.store import content_hash

_Contents = Mapping[str, bytes | None]  # None is "no such file".


def apply_patch(patch: Patch, snapshot: Snapshot, directory: Path | None = None) -> None:
    """Change every file or none, and finish an apply that was killed.

    Raises Stop, with nothing changed, unless each touched file is as in the snapshot or is
    already patched.
    """
    root = Path(os.path.realpath(directory or snapshot.root))
    if not root.is_dir():
        raise bad_input(f"The directory {root} is gone; apply the patch file with `git apply`.")
    if not patch:
        return
    # Named after the patch, so that a later apply knows the staging directories of a killed one.
    staging_prefix = f".repairer-{content_hash(repr(patch).encode())[:12]}-"
    abandoned = list(root.glob(f"{staging_prefix}*"))
    after = _remaining_changes(patch, snapshot, root, abandoned)
    try:
        with (
            _signals_blocked(),
            _staging_directory(root, staging_prefix) as staging,
            ExitStack() as undo,
        ):
            _write(root, after, staging, undo)
            if signal.sigpending() & ENDING_SIGNALS:
                message = "The apply was interrupted and undone; run `repairer apply` again."
                raise Stop(StopReason.INTERRUPTED, message)
            undo.pop_all()
    except OSError as error:
        raise Stop(
            StopReason.ENVIRONMENT_BROKEN,
            f"Cannot write in {root} ({error.strerror}), so nothing was applied; "
            "check its permissions and free space, then run `repairer apply`.",
        ) from error
    for staging in abandoned:
        shutil.rmtree(staging, ignore_errors=True)


def _remaining_changes(
    patch: Patch, snapshot: Snapshot, root: Path, abandoned: list[Path]
) -> _Contents:
    """Return the contents that are still to be written. Raises Stop if a file has changed."""
    after: dict[str, bytes | None] = {}
    applied, stale = [], []
    for change in patch.changes:
        current = _read(root, change.path)
        if snapshot.holds(change.path, current):
            after[change.path] = change.apply(current or b"")
        elif _is_applied(change, current, snapshot):
            applied.append(change.path)
        elif (patched := _unfinished_write(change, current, snapshot, abandoned)) is not None:
            after[change.path] = patched
        else:
            stale.append(change.path)
        if change.kind == "delete":  # Even if it is gone: its emptied directory may remain.
            after[change.path] = None
    if stale:
        raise bad_input(
            f"{some_of(stale)} changed since the snapshot, so nothing was applied; "
            "run `repairer verify` on the patch file, or `repairer fix` again."
        )
    if len(applied) == len(patch.changes) and not abandoned:
        raise bad_input(f"The patch is already applied in {root}; there is nothing to do.")
    return after


def _unfinished_write(
    change: FileChange, current: bytes | None, snapshot: Snapshot, abandoned: list[Path]
) -> bytes | None:
    """Return the file's patched contents, if a killed apply had written only their start."""
    for backup in (path for staging in abandoned for path in staging.glob("old-*")):
        with suppress(OSError):
            original, _ = read_regular_file(backup)
            if current is not None and snapshot.holds(change.path, original):
                patched = change.apply(original)
                return patched if patched.startswith(current) else None
    return None


def _read(root: Path, path: str) -> bytes | None:
    """Return a file's current contents, or None if it is absent. Raises Stop if it is unsafe."""
    try:
        check_path(path)  # A record is only a file, which anyone may have edited.
        if os.path.realpath(root / path) != str(root / path):
            raise bad_input(f"{path} is a symlink or lies behind one, so nothing was applied.")
        return read_regular_file(root / path)[0]
    except UnsafePatch as error:
        raise bad_input(str(error)) from error
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    except OSError as error:
        raise bad_input(
            f"Cannot read {path} ({error.strerror}), so nothing was applied; restore the file."
        ) from error


def _is_applied(change: FileChange, data: bytes | None, snapshot: Snapshot) -> bool:
    """Return whether a file with these contents already has the change."""
    if data is None or change.kind == "delete":
        return data is None and change.kind == "delete"
    with suppress(Stop):
        return data == change.apply(snapshot.get(change.path, b""))
    # Without the stored original, the evidence is each hunk's new lines in their places.
    lines, shift = split_lines(data), 0
    for hunk in change.hunks:
        if b"".join(lines[hunk.start + shift :][: hunk.added]) != hunk.data:
            return False
        shift += hunk.added - hunk.removed
    return any(hunk.added for hunk in change.hunks) and not snapshot.holds(change.path, data)


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """Block signals, so that none ends the process between two files or during a rollback."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _staging_directory(root: Path, prefix: str) -> Iterator[Path]:
    """Yield a directory for new and old files, on their file system so that renames are atomic."""
    staging = Path(tempfile.mkdtemp(dir=root, prefix=prefix))
    try:
        yield staging
    except BaseException as error:
        if kept := sorted(path.name for path in staging.glob("old-*")):
            raise Stop(
                StopReason.ENVIRONMENT_BROKEN,
                "The patch is only partly applied and could not be undone; "
                f"restore the originals from {some_of(kept)} in {staging}.",
            ) from error
        shutil.rmtree(staging, ignore_errors=True)
        raise
    shutil.rmtree(staging, ignore_errors=True)


def _write(root: Path, after: _Contents, staging: Path, undo: ExitStack) -> None:
    """Write the files. Register each undo step before its action, in case of an interrupt."""
    # Deletions go first, as one may make room for a directory of the same name.
    paths = sorted(after, key=lambda path: after[path] is not None)
    # All that needs disk space happens before the first change.
    for number, path in enumerate(paths):
        if (data := after[path]) is not None:
            (staging / f"new-{number}").write_bytes(data)
    for number, path in enumerate(paths):
        target = root / path
        new, old = staging / f"new-{number}", staging / f"old-{number}-{target.name[-50:]}"
        if after[path] is None:
            if target.is_file():
                undo.callback(_move_back, old, target)
                target.rename(old)
            _remove_empty_dirs(target.parent, root, undo)
        elif target.is_file():
            _replace(target, new, old, undo)
        else:
            _create(target, new, undo)


def _replace(target: Path, new: Path, old: Path, undo: ExitStack) -> None:
    if not _copy_owner(new, target.stat()):
        # Only writing in place keeps the owner of a file that is someone else's.
        os.close(os.open(target, os.O_WRONLY))
        old.write_bytes(target.read_bytes())
        undo.callback(_copy_back, old, target)
        target.write_bytes(new.read_bytes())
        return
    shutil.copystat(target, new)  # The mode, and extended attributes such as ACLs.
    os.utime(new)  # Build tools and bytecode caches go by the time.
    undo.callback(_move_back, old, target)
    try:
        os.link(target, old)
    except OSError:  # No hard links here. Moving the file away would let a kill leave it absent.
        copy = old.with_name("copy")
        shutil.copy2(target, copy)
        _copy_owner(copy, target.stat())
        copy.rename(old)
    new.replace(target)


def _create(target: Path, new: Path, undo: ExitStack) -> None:
    for directory in reversed([parent for parent in target.parents if not parent.exists()]):
        undo.callback(_remove_dir, directory)
        directory.mkdir()
        _copy_owner(directory, directory.parent.stat())
    _copy_owner(new, target.parent.stat())  # Root must not leave its files in a user's directory.
    undo.callback(_remove_created, new, target)
    new.rename(target)


def _remove_empty_dirs(directory: Path, root: Path, undo: ExitStack) -> None:
    """Remove emptied directories, as git does: one would still import as a namespace package."""
    while directory != root:
        if directory.is_dir():
            if any(directory.iterdir()):
                return
            undo.callback(_restore_dir, directory, directory.stat())
            directory.rmdir()
        directory = directory.parent


def _copy_owner(path: Path, source: os.stat_result) -> bool:
    """Give a file the owner in `source`, and return whether that was permitted."""
    status = path.stat()
    if (status.st_uid, status.st_gid) != (source.st_uid, source.st_gid):
        try:
            os.chown(path, source.st_uid, source.st_gid)
        except OSError:
            return False
    return True


def _move_back(old: Path, target: Path) -> None:
    if old.exists():
        old.replace(target)
        old.unlink(missing_ok=True)  # Renaming one link of a file onto another does nothing.


def _remove_created(new: Path, target: Path) -> None:
    if not new.exists():
        target.unlink()


def _copy_back(old: Path, target: Path) -> None:
    target.write_bytes(old.read_bytes())
    old.unlink()


def _remove_dir(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def _restore_dir(directory: Path, status: os.stat_result) -> None:
    if not directory.exists():
        directory.mkdir()
        directory.chmod(status.st_mode)
        _copy_owner(directory, status)
