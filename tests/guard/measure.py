"""Measures the guard: `speed FILE.py`, or `history OLD NEW [OLD NEW …]` on release archives."""

import statistics
import sys
import tarfile
import time
import zipfile
from collections import Counter
from pathlib import Path

from repairer.guard.guard import Guard
from repairer.patch.patch import Patch, split_lines
from repairer.python.source import function_edits, load_source, parse


def speed(path):
    """Edits the last line of each function in turn."""
    data = Path(path).read_bytes()
    files, lines = {"module.py": data}, split_lines(data)
    guard = Guard(files)
    for attempt in (1, 2):  # The first fills the caches, as the first candidates of a search do.
        patches = []
        for function in load_source(data).functions:
            edited = list(lines)
            edited[function.last_line - 1] = (
                lines[function.last_line - 1].rstrip() + b" " * attempt + b"\n"
            )
            patches.append(Patch.between(files, {"module.py": b"".join(edited)}))
        parsing = [_ms(function_edits, data, patch.changes[0]) for patch in patches]
        rules = [_ms(guard.inspect, patch) for patch in patches]
    whole = Patch.between(files, {"module.py": data + b"X = 1\n"})
    guard.inspect(whole)
    print(f"{len(lines)} lines, {len(patches)} functions; median ms")
    for name, times in {
        "parsing the edited function": parsing,
        "the guard, given that": rules,
        "the guard, for an edit outside functions": [_ms(guard.inspect, whole) for _ in range(9)],
        "parsing the file": [_ms(parse, data.decode()) for _ in range(9)],
    }.items():
        print(f"{statistics.median(times):8.3f}  {name}")


def history(*archives):
    """Takes each Python file that a release adds or changes, tests aside, as one patch."""
    tally = Counter()
    for old, new in zip(map(_read, archives[::2]), map(_read, archives[1::2]), strict=True):
        guard = Guard(old)
        for path, data in new.items():
            is_source = path.endswith(".py") and not path.startswith(
                ("tests/", "test/", "setup.py")
            )
            if is_source and data != old.get(path):
                inspection = guard.inspect(Patch.between(old, {path: data}))
                tally.update(
                    patches=1, refused=bool(inspection.refusals), warned=bool(inspection.warnings)
                )
                print(*(f"refused: {text}\n" for text in inspection.refusals), sep="", end="")
                print(*(f"warned: {text}\n" for text in inspection.warnings), sep="", end="")
    print({name: int(number) for name, number in tally.items()})


def _read(archive):
    if archive.endswith(".whl"):
        with zipfile.ZipFile(archive) as wheel:
            return {name: wheel.read(name) for name in wheel.namelist()}
    with tarfile.open(archive) as sdist:
        members = (member for member in sdist if member.isfile())
        return {m.name.partition("/")[2]: sdist.extractfile(m).read() for m in members}


def _ms(function, *args):
    start = time.thread_time()
    function(*args)
    return (time.thread_time() - start) * 1000


if __name__ == "__main__":
    {"speed": speed, "history": history}[sys.argv[1]](*sys.argv[2:])
