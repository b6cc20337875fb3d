import pytest

from tests.propose.model.fake_run import FIX, FIXED, text_after
from tests.support.messages_server import call, overloaded, submit, too_long

LOOK = call("run", code="print(1)") + call("run", test_id="t")


def linear(request):
    return [LOOK, call("search", text="area"), FIX][len(request.body["messages"]) // 2]


def trying(request):
    edit = {"path": "shapes.py", "old": "width + height", "new": "width * height"}
    steps = [
        call("submit_edits", diagnosis="", only_try=True, edits=[edit]),
        call("submit_edits", diagnosis="It adds.", edits=[]),
    ]
    return steps[len(request.body["messages"]) // 2]


def branching(request):
    if "numbered list" in request.text:
        return "1. It adds.\n2. It ignores the height."
    return LOOK if len(request.body["messages"]) == 1 else FIX


def resumed_after_each_event(start, tmp_path, whole, script):
    lines = whole.recorder.path.read_bytes().splitlines(keepends=True)
    for kept in range(3, len(lines)):
        (tmp_path / f"{kept}.jsonl").write_bytes(b"".join(lines[:kept]))
        yield start([script], record=f"{kept}.jsonl")


def completed(run):
    return sum(bool(each.replied and not each.replied.error) for each in run.calls)


@pytest.mark.parametrize(
    ("faults", "script", "width"),
    [([], linear, 1), ([too_long(), overloaded()], linear, 1), ([], trying, 1), ([], branching, 2)],
)
def test_a_run_killed_at_any_point_repeats_no_completed_call(
    start, tmp_path, faults, script, width
):
    whole = start([*faults, script])
    whole.propose(width=width)
    for run in resumed_after_each_event(start, tmp_path, whole, script):
        ran = sum(
            t.name == "run" or "only_try" in t.input for each in run.calls for t in each.tools
        )
        batch = run.propose(expansion=1, width=width)
        assert [text_after(proposal) for proposal in batch.proposals] == [FIXED] * width
        assert completed(run) == completed(whole)
        assert ran + len(run.code_runner.runs) == len(whole.code_runner.runs)
        assert not run.server.refused


def test_a_revision_continues_its_conversation_wherever_the_run_was_killed(start, tmp_path):
    def script(request):
        wrong = submit("shapes.py", "width + height", "width - height")
        right = submit("shapes.py", "width - height", "width * height")
        return [wrong, LOOK, right][len(request.body["messages"]) // 2]

    whole = start([overloaded(), script])
    whole.propose(whole.validate(whole.propose().proposals[0]))
    for run in resumed_after_each_event(start, tmp_path, whole, script):
        if 2 in run.state.expansions:
            (proposal,) = run.propose(run.state.nodes[1], expansion=2).proposals
            assert text_after(proposal) == FIXED
            assert completed(run) == completed(whole)
            assert not run.server.refused


def test_a_call_lost_with_its_process_counts_at_its_reservation(start, tmp_path):
    whole = start([FIX])
    whole.propose()
    asked = whole.recorder.path.read_bytes().splitlines(keepends=True)[:4]
    (tmp_path / "killed.jsonl").write_bytes(b"".join(asked))
    run = start([FIX], record="killed.jsonl")
    assert run.state.cost_usd == whole.calls[0].asked.reserved_usd > 0.3
