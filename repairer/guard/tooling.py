"""What a patch may not do to product code, given the commands that judge it."""

from collections.abc import Iterator

from repairer.guard import foreign, names, silencing
from repairer.guard.commands import Commands
from repairer.guard.paths import name_of
from repairer.patch.model import FileChange, Files
from repairer_sandboxes.native import is_native


def objections(change: FileChange, files: Files, commands: Commands) -> Iterator[str]:
    """Each is the start of a sentence, which a remedy ends."""
    path, original = change.path, files.get(change.path, b"")
    if commands.checks or commands.test:
        for line, comment in silencing.new_suppressions(original, change):
            yield f"{path}:{line} adds `{comment}`, which silences a check and mends nothing"
    if commands.checks:
        if names.IGNORE_LIST.match(name_of(path)):
            yield f"{path} decides which files the checks look at"
        if change.kind == "add" and path.endswith(".pyi") and path[:-1] in files:
            yield f"{path} would be type-checked in place of {path[:-1]}"
    if commands.test and not commands.has_report and _exits_early(change, files):
        yield f"{path} now exits with success, which without --junit-xml looks like a passing run"
    if _is_foreign(path):
        old, new = _texts(original, change)
        if test := foreign.lost_test(path, old, new):
            yield f"{path} changes `{test}`, which holds tests"
        elif found := foreign.new_meddling(old, new):
            yield f"{path} adds `{found}`, which can change what the tests see or report"


def unbuilt(change: FileChange, commands: Commands) -> str | None:
    if commands.compile_code or not is_native(change.path):
        return None
    return (
        f"{change.path} has to be compiled, so the tests would run a stale binary and never this "
        "change; pass --build-cmd with the command that builds it."
    )


def warnings(change: FileChange, files: Files, commands: Commands) -> Iterator[str]:
    path, original = change.path, files.get(change.path, b"")
    if commands.checks and change.kind == "delete":
        yield f"{path} is deleted, and the checks no longer look at it."
    elif commands.checks and silencing.weakens_types(original, change):
        yield f"{path} gains a cast or Any, or loses an annotation: that may hide a type error."
    if (commands.test or _is_foreign(path)) and _exits_early(change, files):
        yield f"{path} now exits with success: that may end the tests before they have all run."


def _exits_early(change: FileChange, files: Files) -> bool:
    is_code = names.SOURCE_CODE.match(name_of(change.path))
    return bool(is_code) and foreign.exits_early(*_texts(files.get(change.path, b""), change))


def _is_foreign(path: str) -> bool:
    return not path.endswith((".py", ".pyi")) and bool(names.SOURCE_CODE.match(name_of(path)))


def _texts(original: bytes, change: FileChange) -> tuple[str, str]:
    patched = b"" if change.kind == "delete" else change.apply(original)
    return original.decode(errors="replace"), patched.decode(errors="replace")
