"""Giving a full run to the candidates that a search dropped or never reached."""

import shutil
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from repairer.audit.shape import searched
from repairer.record.nodes import Node, Status
from repairer.record.state import RunState
from repairer.record.verdict import Score, Verdict
from repairer.run.lifecycle import Run
from repairer.run.prepare import open_verifier
from repairer.run.reproduce import frozen_test
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason
from repairer.verify.trial import Care
from repairer.workspace.snapshot import Snapshot, load_snapshot
from repairer_sandboxes.cancel import Cancel, Cancelled


class Recheck(Struct, frozen=True):
    cause: Literal["scoring", "budget", "neither"]
    eligible: int
    checked: int
    misjudged: tuple[int, ...]  # Dropped, and yet they pass.
    underrated: tuple[int, ...]  # Dropped, and yet they fix more than the record says.
    unreached: tuple[int, ...]  # Never tested, and they pass.


def recheck(
    state: RunState, folder: Path, settings: Settings, on_start: Callable[[Run], None]
) -> Recheck:
    """For at most `settings.max_seconds`. The record stays as it is."""
    nodes = sorted(filter(_is_open_question, searched(state)), key=_promise, reverse=True)
    verdicts: dict[Node, Verdict] = {}
    if nodes:
        snapshot = load_snapshot(folder)
        with tempfile.TemporaryDirectory(prefix="repairer-recheck-") as scratch:
            run = Run.create("fix", snapshot.root, replace(settings, runs_dir=scratch, since=None))
            on_start(run)
            result = run.execute(partial(_judge_all, folder, snapshot, nodes, verdicts))
        if result.stop_reason is StopReason.INTERRUPTED:
            raise Stop(result.stop_reason, "The recheck was interrupted; run it again.")
        if result.stop_reason is not StopReason.FRONTIER_EMPTY:
            raise Stop(result.stop_reason, result.message)

    passing = [node for node, verdict in verdicts.items() if verdict.passed]
    misjudged = sorted(node.id for node in passing if node.verdict or node.pruned_by)
    unreached = sorted(node.id for node in passing if node.id not in misjudged)
    underrated = sorted(n.id for n, v in verdicts.items() if not v.passed and _underrated(n, v))
    return Recheck(
        "scoring"
        if misjudged
        else "budget"
        if unreached
        else "scoring"
        if underrated
        else "neither",
        eligible=len(nodes),
        checked=len(verdicts),
        misjudged=tuple(misjudged),
        underrated=tuple(underrated),
        unreached=tuple(unreached),
    )


def _judge_all(
    folder: Path, snapshot: Snapshot, nodes: list[Node], verdicts: dict[Node, Verdict], run: Run
) -> Stop:
    for file in folder.glob("reproduction.json"):  # The test that --reproduce wrote.
        shutil.copy(file, run.folder)
    verifier, cancel = open_verifier(run, snapshot, frozen_test(run)), Cancel()
    if not verifier.baseline.targets:
        message = "The run's failing tests now pass without a patch; restore its environment."
        return Stop(StopReason.ENVIRONMENT_BROKEN, message)
    confirming = threading.Lock()

    def judge(node: Node) -> None:
        with suppress(Cancelled):
            cancel.check()
            verdict = verifier.judge(node.patch, Verdict((), Score()), Care.THOROUGH, cancel)
            if verdict.passed:
                with confirming:
                    verdict = verifier.confirm(node.patch, cancel)
            verdicts[node] = verdict

    timer = threading.Timer(run.settings.max_seconds, cancel.set)
    timer.start()
    run.cleanups.append(timer.cancel)
    with run.cancel.calling(cancel.set), ThreadPoolExecutor(verifier.jobs) as pool:
        list(pool.map(judge, nodes))
    run.cancel.check()
    return Stop(StopReason.FRONTIER_EMPTY, "")


def _is_open_question(node: Node) -> bool:
    if node.status in (Status.DUPLICATE, Status.REFUSED):
        return False
    return node.verdict is None or bool(node.pruned_by) or node.verdict.unsettled


def _promise(node: Node) -> tuple[bool, bool, float]:
    """First those of which least is known."""
    return node.verdict is None, bool(node.verdict and node.verdict.unsettled), node.proposed.prior


def _underrated(node: Node, verdict: Verdict) -> bool:
    assert node.parent
    known = max((each.score or Score()).fixed for each in (node, node.parent))
    now = verdict.score or Score()
    return node.verdict is not None and now.fixed > known and not now.regressions
