"""Whole searches in this process: the real scheduler and SDK, a scripted model, fake tests.

The project has three faults. A patch is named by a letter and the number that it fixes, so "b2"
fixes two, and "c3" passes. Patches with different names are different code, except those that
pass: every "…3" is the one right repair, unless it is a key of `OTHER_REPAIRS`.
"""

import json
import re
from collections import defaultdict
from dataclasses import replace

from repairer.propose.model import prompts
from repairer.propose.protocol import RULE_BASED, Batch, Proposal
from repairer.record.events import BaselineMeasured, CommandReceived
from repairer.run.fix import search
from repairer.run.proposers import model_proposer
from repairer.search.finalise import MINIMISER
from tests.search.fakes import FakeClock, FakeVerifier
from tests.support.messages_server import call

SOURCE = """\
def double(n):
    return {}


def square(n):
    return {}


def negate(n):
    return {}


def same(n):
    return n
"""
WRONG = ("n + 2", "n * 2", "n + 1")
RIGHT = ("n * 2", "n * n", "-n")
OTHER_REPAIRS = {"x3": "0 - n", "y3": "n * -1", "z3": "-abs(n)"}
EXPECTED = {"double": 10, "square": 25, "negate": -5, "same": 5}
FILES = {
    "calc.py": SOURCE.format(*WRONG),
    "test_calc.py": "from calc import double, negate, same, square\n"
    + "".join(
        f"\n\ndef test_{name}():\n    assert {name}(5) == {result}\n"
        for name, result in EXPECTED.items()
    ),
}
_PURPOSE_BY_INSTRUCTION = {
    "Do not edit yet": "diagnose",
    prompts.LESSON: "lesson",
    prompts.REVIEW: "review",
    prompts.ROOT_CAUSE: "root cause",
    prompts.OVERFITTING: "overfitting",
    prompts.FEEDBACK: "feedback",
    prompts.OBJECTIONS: "objections",
}


def code(name):
    fixed = int(name[1])
    last = OTHER_REPAIRS.get(name, RIGHT[2]) if fixed == 3 else f"n + {ord(name[0])}"
    return SOURCE.format(*RIGHT[: min(fixed, 2)], *WRONG[fixed:2], last)


def write(name, text=None):
    """The model's reply that submits this patch."""
    edits = [{"path": "calc.py", "old": FILES["calc.py"], "new": text or code(name)}]
    return call("submit_edits", diagnosis=name, edits=edits, start_over=True)


def scored(score, **fields):
    return json.dumps({"score": score, **fields})


def purpose_of(request):
    return next((p for text, p in _PURPOSE_BY_INSTRUCTION.items() if text in request.last), "patch")


def patch_in(request):
    """The name of the patch that is to be revised or read."""
    found = re.search(r'of="patch">\n(\w+)', request.text)
    return found[1] if found else "root"


class Model:
    """Answers each kind of request from its own list, whose last step repeats.

    `patches` are names or steps. For "a0 b1", it lists two diagnoses, and writes a patch for each.
    """

    def __init__(self, *patches, **steps_by_purpose):
        self._steps = {"patch": patches, "lesson": ["Look elsewhere."], **steps_by_purpose}
        self.asked = defaultdict(list)

    def __call__(self, request):
        if branch := re.search(r'of="your diagnosis">\n(\w+)', request.last):
            return self.branch(branch[1])
        purpose = purpose_of(request)
        kind = "patch" if purpose == "diagnose" else purpose.replace(" ", "_")
        self.asked[kind].append(request)
        step = self._steps[kind][min(len(self.asked[kind]), len(self._steps[kind])) - 1]
        step = step(request) if callable(step) else step
        if purpose == "diagnose":
            return "\n".join(f"{n}. {name}" for n, name in enumerate(step.split(), 1))
        is_name = kind == "patch" and isinstance(step, str) and re.fullmatch(r"[a-z]\d", step)
        return write(step) if is_name else step

    def branch(self, name):
        return write(name)


class ListProposer:
    """Proposes a fixed list of patches for the root, one at a time."""

    def __init__(
        self, *names, before=lambda name: None, warnings=(), name="templates", traits=RULE_BASED
    ):
        self.name = name
        self.traits = traits
        self._names = list(names)
        self._before = before
        self._warnings = warnings

    def propose(self, request):
        if request.node.parent or not self._names:
            return Batch(exhausted=True)
        name = self._names.pop(0)
        self._before(name)
        files = request.examine(request.node).evidence.files
        patch = files.edited({"calc.py": code(name).encode()})
        proposal = Proposal(patch, name, "rule", prior=0.9, warnings=self._warnings)
        return Batch((proposal,), exhausted=not self._names)


class Search:
    """One run, with a model if it has a server."""

    def __init__(self, run, server, proposers):
        self.run = run
        self.state = run.state
        self.server = server
        self.clock = FakeClock(0)
        self.verifier = FakeVerifier(FILES, EXPECTED, self.clock)
        if run.state.baseline is None:
            run.emit(BaselineMeasured(self.verifier.targets, passed=1, skipped=0, seconds=0.1))
        self.clock.advance(run.state.baseline.at)
        self._proposers = list(proposers)
        if server:
            self._proposers.append(model_proposer(run.settings, run.recorder, self.verifier))

    def finish(self):
        def with_clock(config):
            return replace(config, clock=self.clock)

        self.result = self.run.execute(
            lambda run: search(run, self.verifier, self._proposers, with_clock)
        )
        log = self.run.directory / "error.log"
        assert not log.exists(), log.read_text()
        assert not (self.server and self.server.refused)
        return self

    def on(self, kind, action):
        """Call `action` with each event of this kind."""

        def listener(event):
            if isinstance(event, kind):
                action(event)

        self.run.recorder.listeners.append(listener)
        return self

    def send(self, command, name, text=""):
        self.run.send(CommandReceived(command, self.node(name).id, text))

    def node(self, name):
        return next(node for node in list(self.state.nodes.values()) if name_of(node) == name)

    @property
    def reason(self):
        return self.result.stop_reason.value

    @property
    def accepted(self):
        assert self.reason == "accepted", self.result.message
        return name_of(self.state.nodes[self.state.accepted.node])

    @property
    def expanded(self):
        """The nodes that the model was asked to expand, in order."""
        expansions = self.state.expansions_by("model")
        return " ".join(name_of(self.state.nodes[each.started.node]) for each in expansions)

    @property
    def pruned(self):
        nodes = (n for n in self.state.nodes.values() if n.proposed.proposer != MINIMISER)
        return {name_of(node): node.pruned_by for node in nodes if node.pruned_by}

    @property
    def purposes(self):
        return [each.asked.purpose for each in self.state.calls.values()]

    @property
    def warnings(self):
        return " ".join(self.result.warnings)


def name_of(node):
    return node.proposed.summary if node.parent else "root"
