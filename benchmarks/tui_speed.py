"""How fast the terminal UI opens a large record, and answers keys while events stream in.

    python -m benchmarks.tui_speed

The UI runs as a real process on a 160x48 pseudo-terminal. Each time runs from the start of the
process, or the writing of a key, until the bytes of the answer arrive.
"""

import os
import shutil
import statistics
import tempfile
import threading
import time
from pathlib import Path

from repairer.record import events
from repairer.record.events import PruneRule
from tests.tui.records import searching, validation
from tests.tui.terminal import WATCH, terminal

NODES = 50_000
PER_EXPANSION = 48
PER_LOCATION = 16
CANDIDATES_A_SECOND = 300
OPENINGS = 5
ROUNDS = 12
CRITIQUE = (
    "tests/test_cart.py::test_subtotal[two] still fails: assert Decimal('13') == Decimal('30')"
)

WATCH_OWN_SEARCH = f"""
import pathlib, sys, threading
from benchmarks.tui_speed import stream
from tests.tui.records import Run
sys.setswitchinterval(0.0005)  # As `repairer fix` does.
run = Run(pathlib.Path(sys.argv[1]).parent)
threading.Thread(target=stream, args=(run, threading.Event(), True), daemon=True).start()
{WATCH}
"""

# Each key, and text that only its answer draws. The round starts and ends on the best node.
ROUND = (
    ("move", "k", "The code as it is"),
    ("move", "j", "Fixes 1 of 2"),
    ("move", "j", "Fixes 0 of 2"),
    ("open a fold", "\x1b[C", "▾"),
    ("best", "b", "Fixes 1 of 2"),
    ("move", "j", "Fixes 0 of 2"),
    ("open a fold", "\x1b[D", "shop/cart.py:113"),
    ("best", "b", "Fixes 1 of 2"),
    ("tab", "]", "Proposed"),
    ("tab", "[", "Stages"),
    ("enlarge", "\r", "improved"),
    ("enlarge", "\r", "Stages"),
    ("filter", "/", "keeps the filter"),
    ("filter", "7", "match “7”"),
    ("filter", "\x7f", "any words"),
    ("filter", "\r", "enlarge"),
    ("help", "?", "Moving"),
    ("help", "?", "Stages"),
)


def add_candidate(run):
    number = len(run.state.nodes)
    expansion = run.expand(0) if number % PER_EXPANSION == 0 else len(run.state.expansions) - 1
    edit = ("total = 0", f"total = {number}")
    node = run.propose(0, edit, line=100 + number // PER_LOCATION, expansion=expansion)
    run.validate(node, validation(critique=CRITIQUE))
    run.emit(events.NodePruned(node, PruneRule.NO_GAIN))


def stream(run, done, busy=False):
    """Add candidates until `done` is set.

    With `busy`, compute for half the time, like a proposer.
    """
    gap = 1 / CANDIDATES_A_SECOND
    due = time.monotonic()
    while not done.is_set():
        add_candidate(run)
        due = max(due + gap, time.monotonic() - 1)
        until = time.thread_time() + gap / 2
        while busy and time.thread_time() < until:
            sum(range(500))
        time.sleep(max(0, due - time.monotonic()))


def cpu_seconds(pid):
    """Return the CPU time of the process's main thread, which runs the UI."""
    return int(Path(f"/proc/{pid}/task/{pid}/schedstat").read_text().split()[0]) / 1e9


def timed(ui, key, answer):
    """Press a key, and return the wall-clock and CPU seconds until the answer is drawn."""
    start, cpu = time.perf_counter(), cpu_seconds(ui.process.pid)
    ui.press(key)
    ui.wait_for(answer)
    return time.perf_counter() - start, cpu_seconds(ui.process.pid) - cpu


def measure_opening(title, record):
    times = []
    for _ in range(OPENINGS):
        with terminal(WATCH, record) as ui:
            times.append(timed(ui, "", "Stages"))
    wall, cpu = zip(*times, strict=True)
    print(
        f"open {title}: median {statistics.median(wall):.2f} s, worst {max(wall):.2f} s, "
        f"CPU {statistics.median(cpu):.2f} s"
    )


def measure_keys(title, program, record):
    times_by_kind = {}
    with terminal(program, record) as ui:
        ui.wait_for("Stages")
        timed(ui, "b", "Fixes 1 of 2")
        for _ in range(ROUNDS):
            for kind, key, answer in ROUND:
                ui.drain(0.23)  # Out of step with the UI's own tick.
                times_by_kind.setdefault(kind, []).append(timed(ui, key, answer))
    times_by_kind["all"] = [pair for times in times_by_kind.values() for pair in times]
    print(f"keys, {title} (ms: median, 95th percentile, worst; CPU median, 95th percentile)")
    for kind, times in times_by_kind.items():
        wall, cpu = (sorted(1000 * t for t in column) for column in zip(*times, strict=True))
        middle, high = len(wall) // 2, len(wall) * 95 // 100
        figures = (wall[middle], wall[high], wall[-1], cpu[middle], cpu[high])
        print(f"  {kind:<12}", *[f"{figure:5.0f}" for figure in figures])


def main():
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as directory:
        small, run = searching(Path(directory, "small")), searching(Path(directory, "large"))
        while len(run.state.nodes) < NODES:
            add_candidate(run)
        size = f"{NODES:,} nodes ({run.path.stat().st_size / 1e6:.0f} MB)"
        copy = shutil.copytree(run.path.parent, Path(directory, "copy")) / run.path.name
        measure_opening(f"{len(small.state.nodes)} nodes", small.path)
        measure_opening(size, copy)
        done = threading.Event()
        writer = threading.Thread(target=stream, args=(run, done))
        writer.start()
        try:
            measure_keys("search in another process", WATCH, run.path)
        finally:
            done.set()
            writer.join()
        measure_keys("search in the same process", WATCH_OWN_SEARCH, copy)


if __name__ == "__main__":
    main()
