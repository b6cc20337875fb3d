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
from repairer.record.verdict import Score, ValidationResult
from repairer.run.lifecycle import Run
from repairer.run.prepare import open_verifier
from repairer.run.reproduce import frozen_test
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason
from repairer.verify.trial import TestMode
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
    state: RunState, directory: Path, settings: Settings, on_start: Callable[[Run], None]
) -> Recheck:
    """For at most `settings.max_seconds`. The record stays as it is."""
    nodes = sorted(filter(_is_open_question, searched(state)), key=_promise, reverse=True)
    validations: dict[Node, ValidationResult] = {}
    if nodes:
        snapshot = load_snapshot(directory)
        with tempfile.TemporaryDirectory(prefix="repairer-recheck-") as scratch:
            run = Run.create("fix", snapshot.root, replace(settings, runs_dir=scratch, since=None))
            on_start(run)
            result = run.execute(partial(_judge_all, directory, snapshot, nodes, validations))
        if result.stop_reason is StopReason.INTERRUPTED:
            raise Stop(result.stop_reason, "The recheck was interrupted; run it again.")
        if result.stop_reason is not StopReason.FRONTIER_EMPTY:
            raise Stop(result.stop_reason, result.message)

    passing = [node for node, validation in validations.items() if validation.passed]
    misjudged = sorted(node.id for node in passing if node.validation or node.pruned_by)
    unreached = sorted(node.id for node in passing if node.id not in misjudged)
    underrated = sorted(n.id for n, v in validations.items() if not v.passed and _underrated(n, v))
    return Recheck(
        "scoring"
        if misjudged
        else "budget"
        if unreached
        else "scoring"
        if underrated
        else "neither",
        eligible=len(nodes),
        checked=len(validations),
        misjudged=tuple(misjudged),
        underrated=tuple(underrated),
        unreached=tuple(unreached),
    )


def _judge_all(
    directory: Path,
    snapshot: Snapshot,
    nodes: list[Node],
    validations: dict[Node, ValidationResult],
    run: Run,
) -> Stop:
    for file in directory.glob("reproduction.json"):  # The test that --reproduce wrote.
        shutil.copy(file, run.directory)
    verifier, cancel = open_verifier(run, snapshot, frozen_test(run)), Cancel()
    if not verifier.baseline.targets:
        message = "The run's failing tests now pass without a patch; restore its environment."
        return Stop(StopReason.ENVIRONMENT_BROKEN, message)
    confirming = threading.Lock()

    def judge(node: Node) -> None:
        with suppress(Cancelled):
            cancel.check()
            validation = verifier.validate(
                node.patch, ValidationResult((), Score()), TestMode.FULL, cancel
            )
            if validation.passed:
                with confirming:
                    validation = verifier.run_final_verification(node.patch, cancel)
            validations[node] = validation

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
    return node.validation is None or bool(node.pruned_by) or node.validation.inconclusive


def _promise(node: Node) -> tuple[bool, bool, float]:
    """First those of which least is known."""
    return (
        node.validation is None,
        bool(node.validation and node.validation.inconclusive),
        node.proposed.prior,
    )


def _underrated(node: Node, validation: ValidationResult) -> bool:
    assert node.parent
    known = max((each.score or Score()).fixed for each in (node, node.parent))
    now = validation.score or Score()
    return node.validation is not None and now.fixed > known and not now.regressions
