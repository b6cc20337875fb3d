"""A small project, a real event log and a fake sandbox, for testing the LLM proposer."""

from repairer.llm.client import ModelClient
from repairer.locate.evidence import Evidence, FailingTest, SuspectFunction, Suspects
from repairer.patch.patch import Patch, PatchedFiles
from repairer.propose.model.proposer import ModelProposer
from repairer.propose.protocol import Findings, ProposalRequest
from repairer.python.source import load_source
from repairer.record import events
from repairer.record.events import Critique, Score, Stage, StageResult, ValidationResult
from repairer.record.log import Recorder
from repairer.settings.model import Settings
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.messages import Failure, Frame
from tests.support.messages_server import submit

SHAPES = """\
from math import tau

SIDES = 4


def area(width, height):
    return width + height


def perimeter(side):
    return SIDES * side
"""
FILES = {
    "shapes.py": SHAPES.encode(),
    "tests/test_shapes.py": b"from shapes import area\n\n\ndef test_area():\n"
    b"    assert area(2, 3) == 6\n",
}
FIXED = SHAPES.replace("width + height", "width * height")
FIX = submit("shapes.py", "    return width + height", "    return width * height", "It adds.")
FAILING = FailingTest(
    "tests/test_shapes.py::test_area",
    Failure(
        "AssertionError",
        "assert 5 == 6",
        (Frame("tests/test_shapes.py", 5, "test_area", "assert area(2, 3) == 6", {"n": "17"}),),
    ),
    {"shapes.py": frozenset({7})},
)


def findings_for(files=FILES, patch=None, lines=(("shapes.py", 7),), failing=(FAILING,)):
    """`lines` are the suspects, the likeliest first."""
    view = PatchedFiles(files, patch or Patch())
    lines = [(path, line) for path, line in lines if path in view]
    found = dict.fromkeys((p, load_source(view[p]).function_at(line)) for p, line in lines)
    suspects = Suspects(
        tuple(events.SuspectLine(path, line, 1) for path, line in lines),
        tuple(SuspectFunction(p, f.qualname, f.first_line, f.last_line, 1) for p, f in found if f),
    )
    return Findings(Evidence(view, failing, lambda path: not path.startswith("tests/")), suspects)


def text_after(proposal, path="shapes.py", files=FILES):
    return PatchedFiles(files, proposal.patch)[path].decode()


class FakeCodeRunner:
    def __init__(self):
        self.runs = []
        self.output = "what the sandbox printed"
        self.critique = None

    def run_snippet(self, patch, code, cancel):
        self.runs.append((patch, code))
        return self.output

    run_test = run_snippet

    def try_patch(self, patch, cancel):
        self.runs.append((patch, "the tests"))
        return self.critique


class FakeRun:
    """Stands in for the search. Given an existing event log, it acts as a resumed run."""

    def __init__(
        self, path, server, files=FILES, changes=(), failing=(FAILING,), api=None, **settings
    ):
        self.server = server
        self.files = files
        self.failing = failing
        self.recorder = Recorder(path)
        self.state = self.recorder.state
        if not self.state.nodes:
            budget = events.Budget(300, 2, 100, 6)
            self.recorder.emit(
                events.RunStarted(events.FORMAT, "run", "fix", "", "", budget, {}, {})
            )
            self.recorder.emit(events.BaselineMeasured((FAILING.id,), 3, 0, 0.1))
        self.root = self.state.nodes[events.ROOT]
        self.code_runner = FakeCodeRunner()
        client = ModelClient(Settings(**settings), self.recorder, api)
        self.proposer = ModelProposer(client, self.code_runner, changes)

    @property
    def calls(self):
        return list(self.state.calls.values())

    def examine(self, node):
        return findings_for(self.files, node.patch, failing=self.failing)

    def request(self, node=None, seconds=300, expansion=None, **fields):
        node = node or self.root
        if expansion is None:
            expansion = len(self.state.expansions) + 1
            self.recorder.emit(events.ExpansionStarted(expansion, node.id, "model", ""))
        earlier = tuple(self.state.expansions[expansion].calls)
        left = seconds if callable(seconds) else lambda: seconds
        return ProposalRequest(
            expansion, node, self.examine, Cancel(), left, earlier_calls=earlier, **fields
        )

    def propose(self, node=None, **fields):
        request = self.request(node, **fields)
        batch = self.proposer.propose(request)
        self.recorder.emit(events.ExpansionEnded(request.expansion, unusable=batch.unusable))
        return batch

    def validate(self, proposal, critique="still wrong", source="tests", fixed=0):
        """Make the proposal a rejected child of the root, from the latest expansion."""
        node, expansion = len(self.state.nodes), len(self.state.expansions) or None
        self.recorder.emit(
            events.NodeProposed(
                *(node, 0, "model", proposal.summary, proposal.patch, str(node), expansion),
                call=proposal.call,
            )
        )
        validation = ValidationResult(
            (StageResult(Stage.TARGETS, False),), Score(fixed), Critique(source, critique)
        )
        self.recorder.emit(events.NodeJudged(node, validation))
        return self.state.nodes[node]
