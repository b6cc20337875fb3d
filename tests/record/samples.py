"""Small events for building records."""

from repairer.patch.patch import Patch
from repairer.record import events
from repairer.record.events import Result
from repairer.stops import StopReason

BUDGET = events.Budget(seconds=60, cost_usd=1, candidates=10, depth=3)


def started(when="2026-01-01T10:00:00+00:00"):
    return events.RunStarted(events.FORMAT, "id", "fix", when, "/project", BUDGET, {}, {})


def baseline():
    return events.BaselineMeasured(("test_a", "test_b"), passed=3, skipped=0, seconds=1)


def proposed(node, parent=events.ROOT, **more):
    patch = Patch.between({}, {"m.py": b"\xe9 %d\n" % node})
    return events.NodeProposed(node, parent, "templates", "an edit", patch, f"s{node}", **more)


def stopped(reason=StopReason.TIME_BUDGET):
    return events.RunStopped(Result(stop_reason=reason, message="Stopped."))
