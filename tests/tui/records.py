"""Records for the UI's tests, written by the real recorder on a clock that the test sets."""

from pathlib import Path

from repairer.patch.patch import Patch
from repairer.patch.render import render
from repairer.record import events as e
from repairer.record.events import (
    Critique,
    PruneRule,
    Result,
    Score,
    Stage,
    StageResult,
    ValidationResult,
)
from repairer.record.log import Recorder
from repairer.stops import StopReason

PATH = "shop/cart.py"
SOURCE = '''"""A shopping cart."""

FREE_SHIPPING = 50


def subtotal(items):
    """The price of the items, before shipping."""
    total = 0
    for item in items:
        total += item.price + item.quantity
    return total


def shipping(amount):
    # Large orders travel free.
    if amount > FREE_SHIPPING:
        return 0
    return 4.95
'''
TARGETS = ("tests/test_cart.py::test_subtotal[two]", "tests/test_cart.py::test_free_shipping")
FIRST_EDIT = ("price + item", "price * item")
SECOND_EDIT = ("amount > FREE", "amount >= FREE")
CHEAP_STAGES = tuple(
    StageResult(stage, True, 0.4) for stage in (Stage.APPLIES, Stage.GUARD, Stage.COMPILES)
)


def validation(fixed=0, broken=(), critique="assert 13 == 30", verified=False):
    passed = fixed == len(TARGETS)
    checks = [*CHEAP_STAGES, StageResult(Stage.TARGETS, passed, 14, f"{fixed} of 2 pass")]
    if verified:
        stages = (Stage.COVERING, Stage.SUITE, Stage.REPEAT, Stage.CONTROL)
        checks += [StageResult(stage, True, 420) for stage in stages]
    return ValidationResult(
        tuple(checks),
        Score(fixed, len(broken), size=max(1, fixed)),
        None if passed else Critique("tests", critique),
        TARGETS[:fixed],
        broken,
    )


class Run(Recorder):
    """A recorder with shorthands. Until it is closed, the run counts as alive."""

    def __init__(self, directory, source=SOURCE):
        Path(directory).mkdir(parents=True, exist_ok=True)
        self.clock = 0.0
        self.source = source
        super().__init__(Path(directory, "events.jsonl"))

    @property
    def seconds(self):
        self.clock += 0.05
        return self.clock

    def start(self):
        budget = e.Budget(seconds=60, cost_usd=2.0, candidates=100, depth=4)
        name = self.path.parent.name
        self.emit(e.RunStarted(1, name, "fix", name, "/home/shop", budget, {"seed": 0}, {}))
        return self

    def baseline(self, targets=TARGETS):
        self.emit(e.SnapshotTaken("d" * 64, 12, 4096))
        self.emit(e.SandboxChosen("docker", "the project's .venv", "3.12.1", "9.2.0", 2))
        self.emit(e.PhaseStarted(e.Phase.BASELINE))
        self.emit(e.BaselineMeasured(targets, 31, 1, 0.8, Critique("tests", "assert 13 == 30")))
        self.emit(e.SourceShown(PATH, self.source))
        scores = {10: 1.0, 16: 0.7, 9: 0.4, 18: 0.2}
        self.emit(e.Located(0, tuple(e.SuspectLine(PATH, *item) for item in scores.items())))
        self.emit(e.PhaseStarted(e.Phase.SEARCH))
        return self

    def expand(self, node, proposer="templates", hint=""):
        number = len(self.state.expansions)
        self.emit(e.ExpansionStarted(number, node, proposer, "it has the best score", hint))
        return number

    def propose(self, parent, *edits, line=0, summary="", **fields):
        """A template's candidate if it has a line, else the model's."""
        text = self.source
        for old, new in edits:
            text = text.replace(old, new)
        patch = Patch.between(self.state.sources, {PATH: text.encode()})
        node = len(self.state.nodes)
        if line:
            fields |= {"rule": "swap operator", "location": f"{PATH}:{line}", "prior": 0.4}
        summary = summary or " → ".join(edits[-1])
        proposer = "templates" if line else "model"
        self.emit(e.NodeProposed(node, parent, proposer, summary, patch, str(node), **fields))
        return node

    def validate(self, node, validation):
        self.emit(e.JudgingStarted(node))
        self.emit(e.NodeJudged(node, validation))
        return node

    def add_failing_candidates(self, parent, line, number, expansion=None):
        for index in range(number):
            edit = ("total = 0", f"total = {index + 1}")
            node = self.propose(parent, edit, line=line, expansion=expansion)
            broken = ("tests/test_cart.py::test_empty",) if index % 3 == 2 else ()
            self.validate(node, validation(broken=broken))
            self.emit(e.NodePruned(node, PruneRule.NO_GAIN))

    def half_fix(self):
        """Nodes 1 to 9 lead nowhere, and node 10 fixes one test."""
        expansion = self.expand(0)
        self.add_failing_candidates(0, 8, 6, expansion)
        self.add_failing_candidates(0, 16, 3, expansion)
        node = self.propose(0, FIRST_EDIT, line=10, expansion=expansion)
        self.validate(node, validation(1, critique="test_free_shipping\n  assert 4.95 == 0"))
        self.emit(e.ExpansionEnded(expansion, duplicates=2))
        return self

    def whole_fix(self):
        """The model's node 11 is refused, 12 is a duplicate, and 13 passes."""
        expansion = self.expand(10, "model", hint="look at the boundary")
        prompt = [{"role": "user", "content": "One test still fails:\nassert 4.95 == 0"}]
        self.emit(e.ModelAsked(0, "revise", "claude", 900, prompt, "You repair code.", expansion))
        reply = [
            {"type": "text", "text": "An order of exactly 50 should travel free."},
            {"type": "tool_use", "id": "t", "name": "read_file", "input": {"path": PATH}},
        ]
        self.emit(e.ModelReplied(0, reply, "tool_use", e.Usage(1200, 80), 0.21))
        self.emit(e.ToolUsed(0, "read_file", {"path": PATH}, "FREE_SHIPPING = 50"))
        made = {"expansion": expansion, "signal": "tests"}
        node = self.propose(10, FIRST_EDIT, ("> FREE", ">>= FREE"), **made)
        checks = (*CHEAP_STAGES[:2], StageResult(Stage.COMPILES, False, 0.6))
        self.validate(
            node, ValidationResult(checks, critique=Critique("compiler", "invalid syntax"))
        )
        self.emit(e.NodePruned(node, "refused"))
        self.propose(10, FIRST_EDIT, duplicate_of=10, **made)
        summary = "ship free at exactly the threshold"
        self.validate(
            self.propose(10, FIRST_EDIT, SECOND_EDIT, summary=summary, **made), validation(2)
        )
        self.emit(e.ExpansionEnded(expansion))
        return self

    def accept(self, node=13, confidence="high", warnings=()):
        self.emit(e.NodeSelected(node, "the only patch that passes"))
        self.emit(e.PhaseStarted(e.Phase.CONFIRM))
        self.validate(node, validation(2, verified=True))
        self.emit(e.NodeAccepted(node, confidence, warnings))
        patch = self.path.with_name("fix.patch")
        patch.write_bytes(render(self.state.nodes[node].patch, self.state.sources))
        message = "The patch passes all 33 tests; apply it with `repairer apply`."
        fields = {"patch_file": str(patch), "confidence": confidence, "warnings": warnings}
        return self.stop(StopReason.ACCEPTED, message, **fields)

    def stop(self, reason, message, **fields):
        self.close(e.RunStopped(Result(stop_reason=reason, message=message, **fields)))
        return self.path


def searching(directory="run-abc123"):
    return Run(directory).start().baseline().half_fix()


def repaired(directory="run-abc123", **acceptance):
    return searching(directory).whole_fix().accept(**acceptance)
