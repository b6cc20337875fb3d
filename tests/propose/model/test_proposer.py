import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import pytest

from repairer.guard.guard import Guard
from repairer.llm.client import CallContext
from repairer.patch.patch import Patch
from repairer.propose.model.tool_loop import MAX_INVALID_TURNS, MAX_TURNS
from repairer.propose.protocol import UnappliedEdit
from repairer.record.events import Critique
from repairer.stops import Stop
from repairer_sandboxes.cancel import Cancel
from tests.propose.model.fake_run import FILES, FIX, FIXED, SHAPES, text_after
from tests.support.messages_server import KEY, call, outdated, say, submit, too_long

WRONG = submit("shapes.py", "width + height", "width - height", "It should subtract.")
READ = call("read_file", path="shapes.py")


def test_importing_the_proposer_does_not_import_the_sdk():
    code = "import sys, repairer.propose.model.proposer; sys.exit('anthropic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_an_easy_bug_costs_one_recorded_call(start):
    run = start([FIX])
    (proposal,) = run.propose().proposals
    assert text_after(proposal) == FIXED
    assert (proposal.summary, proposal.location) == ("It adds.", "shapes.py:7")
    (only,) = run.calls
    assert (only.asked.purpose, only.asked.expansion, only.asked.node) == ("draft", 1, 0)
    assert only.asked.system == run.server.requests[0].body["system"]
    assert only.replied.usage.total == sum(run.server.requests[0].usage.values())
    assert [tool.name for tool in only.tools] == ["submit_edits"]
    assert KEY not in run.recorder.path.read_text()


def test_the_first_prompt_is_what_is_sent(start):
    run = start([FIX])
    prompt = run.proposer.first_prompt(run.examine(run.root))
    assert not run.server.requests
    run.propose()
    body = run.server.requests[0].body
    assert body["system"] in prompt
    assert all(block["text"] in prompt for block in body["messages"][0]["content"])


def history_of(request):
    """Return the messages without the cache's markers, the last of which moves with each turn."""
    return [
        [{k: v for k, v in block.items() if k != "cache_control"} for block in message["content"]]
        for message in request.body["messages"]
    ]


def test_history_only_grows_and_is_read_from_the_cache(start):
    run = start([say("") + READ + call("search", text="SIDES"), READ, FIX], effort="high")
    assert text_after(run.propose().proposals[0]) == FIXED
    first, second, third = run.server.requests
    assert history_of(third)[:3] == history_of(second)
    assert second.body["messages"][1]["content"][0]["type"] == "thinking"
    assert "SIDES = 4" in second.last
    reads = [request.usage["cache_read_input_tokens"] for request in (first, second, third)]
    assert 0 == reads[0] < reads[1] < reads[2]
    assert third.body["output_config"] == {"effort": "high"}
    assert [len(each.asked.messages) for each in run.calls] == [1, 1, 1]


def test_a_revision_of_its_own_patch_continues_the_conversation(start):
    last = submit("shapes.py", "width / height", "width * height")
    run = start([READ, WRONG, submit("shapes.py", "width - height", "width / height"), last])
    first = run.validate(run.propose().proposals[0], "assert -1 == 6")
    second = run.validate(run.propose(first, tried=(first,)).proposals[0], "assert 0.6 == 6")
    assert text_after(run.propose(second).proposals[0]) == FIXED
    assert not run.server.refused
    for earlier, later in pairwise(run.server.requests):
        assert history_of(later)[:-2] == history_of(earlier)
    _, submitting, revising, _ = run.server.requests
    assert revising.usage["cache_read_input_tokens"] > submitting.usage["cache_read_input_tokens"]
    assert "assert -1 == 6" in revising.last
    assert "width - height" not in revising.last


def test_two_revisions_of_one_patch_each_continue_from_it(start):
    run = start([WRONG, submit("shapes.py", "width - height", "width / height")])
    parent = run.validate(run.propose().proposals[0])
    run.propose(parent)
    run.propose(parent)
    assert [len(request.body["messages"]) for request in run.server.requests] == [1, 3, 3]


def test_a_conversation_that_grows_too_long_starts_again_with_the_whole_task(start):
    run = start([WRONG, too_long(), submit("shapes.py", "width - height", "width * height")])
    parent = run.validate(run.propose().proposals[0])
    assert text_after(run.propose(parent).proposals[0]) == FIXED
    first, _, again = run.server.requests
    assert again.body["messages"][0]["content"][0] == first.body["messages"][0]["content"][0]
    assert "+    return width - height" in again.last


def test_a_revision_of_a_patch_from_elsewhere_gets_the_patch_and_the_history(start):
    other = submit("shapes.py", "width + height", "width**height", "A power.")
    run = start([other, WRONG, submit("shapes.py", "width - height", "width * height")])
    earlier = run.validate(run.propose().proposals[0], "assert 8 == 6", fixed=1)
    foreign = replace(run.propose().proposals[0], call=None)
    parent = run.validate(foreign, "line 7 is odd", "compiler")
    batch = run.propose(parent, tried=(earlier, parent), lessons=("Not a sum.",), hint="Multiply!")
    assert text_after(batch.proposals[0]) == FIXED
    first, _, revision = run.server.requests
    task, rest = revision.body["messages"][0]["content"]
    assert task == first.body["messages"][0]["content"][0]
    assert revision.usage["cache_read_input_tokens"] == first.usage["cache_creation_input_tokens"]
    for part in ("+    return width - height", "from: compiler", "line 7 is odd", "A power."):
        assert rest["text"].count(part) == 1
    for part in ("+    return width**height", "assert 8 == 6", "Not a sum.", "Multiply!"):
        assert part in rest["text"]
    assert run.calls[-1].asked.purpose == "revise"


def test_the_model_is_never_told_to_pass_an_option(start):
    edits = Patch.between(FILES, {"tests/test_shapes.py": b"", "fast.c": b"int x;\n"})
    refusals = "\n".join(Guard(FILES).inspect(edits).refusals)
    assert "--allow-edit" in refusals
    assert "--build-cmd" in refusals
    run = start([WRONG])
    refused = run.validate(run.propose().proposals[0], refusals, "guard")
    run.propose(refused)
    run.propose(tried=(refused,))
    for request in run.server.requests[1:]:
        assert "fix the code instead." in request.last
        assert "pass --" not in request.last


def test_tried_edits_are_tested_and_stay_in_place_until_they_are_submitted(start):
    def tries(old, new):
        return call(
            "submit_edits",
            diagnosis="",
            only_try=True,
            edits=[{"path": "shapes.py", "old": old, "new": new}],
        )

    done = call("submit_edits", diagnosis="It adds.", edits=[], explanation="Why.", caveat="But.")
    run = start([tries("width + h", "width - h") + READ, tries("width - h", "width * h"), done])
    run.code_runner.critique = Critique("tests", "assert -1 == 6")
    (proposal,) = run.propose().proposals
    assert (text_after(proposal), proposal.explanation, proposal.caveat) == (FIXED, "Why.", "But.")
    assert proposal.location == "shapes.py:7"
    assert run.code_runner.runs[-1][0] == proposal.patch
    assert "assert -1 == 6" in run.server.requests[1].last
    assert "return width - height" in run.server.requests[1].last


def test_edits_that_are_tried_and_then_submitted_apply_once(start):
    edits = [{"path": "shapes.py", "old": "SIDES = 4\n", "new": "SIDES = 4\nSIDES += 1\n"}]
    submitted = call("submit_edits", diagnosis="Five.", edits=edits)
    run = start([WRONG, call("submit_edits", diagnosis="", only_try=True, edits=edits), submitted])
    parent = run.validate(run.propose().proposals[0])
    assert text_after(run.propose(parent).proposals[0]).count("SIDES += 1") == 1


def test_a_model_that_stops_after_trying_edits_is_reminded_once_to_submit(start):
    edit = {"path": "shapes.py", "old": "width + height", "new": "width * height"}
    tried, done = (
        call("submit_edits", diagnosis="", only_try=True, edits=[edit]),
        say("The tests pass now."),
    )
    run = start([tried, done, call("submit_edits", diagnosis="It adds.", edits=[])])
    assert text_after(run.propose().proposals[0]) == FIXED
    assert "call submit_edits" in run.server.requests[2].last

    run = start([tried, done, done], record="again.jsonl")
    assert run.propose().unusable
    assert len(run.calls) == 3


def test_an_insertion_that_is_sent_again_with_a_further_edit_applies_once(start):
    insertion = {"path": "shapes.py", "old": "SIDES = 4\n", "new": "SIDES = 4\nSIDES += 1\n"}
    further = {"path": "shapes.py", "old": "width + height", "new": "width * height"}
    submitted = call("submit_edits", diagnosis="Five.", edits=[further, insertion])
    run = start([call("submit_edits", diagnosis="", only_try=True, edits=[insertion]), submitted])
    (proposal,) = run.propose().proposals
    assert text_after(proposal) == FIXED.replace(insertion["old"], insertion["new"])


def test_an_unapplied_edit_is_corrected_within_the_conversation(start):
    run = start([submit("shapes.py", "return widht + height", "return 6"), FIX])
    assert text_after(run.propose().proposals[0]) == FIXED
    assert "is not in the file" in run.server.requests[1].last
    assert "    return width + height" in run.server.requests[1].last


def test_text_that_occurs_twice_means_the_one_place_that_the_model_has_seen(start):
    filler = "".join(f"def filler_{n}():\n    return {n}\n" for n in range(400))
    unseen = (
        f"{filler}def span(left, right):\n    width = 1\n    height = width + height\n    pass\n"
    )
    files = {**FILES, "shapes.py": (SHAPES + unseen).encode()}
    edit = submit("shapes.py", "width + height", "width * height")
    (proposal,) = start([edit], files=files).propose().proposals
    assert text_after(proposal, files=files) == FIXED + unseen

    run = start([call("find_symbol", name="span"), edit], files=files, record="both.jsonl")
    assert "occurs 2 times" in run.propose().proposals[0].critique


def test_the_same_unapplied_edit_twice_ends_the_conversation(start):
    run = start([submit("shapes.py", "nowhere", "x")])
    (unapplied_edit,) = run.propose().proposals
    assert isinstance(unapplied_edit, UnappliedEdit)
    assert len(run.calls) == 2


@pytest.mark.parametrize(
    "invalid",
    [
        call("delete_everything"),
        call("read_file"),
        call("run"),
        call("run", code="1", test_id="t"),
        call("read_file", path=["shapes.py"]),
        call("submit_edits", diagnosis="none", edits=[]),
        call("find_symbol", name="x'); print('"),
        FIX + WRONG,
    ],
)
def test_an_invalid_call_is_answered_and_recorded(start, invalid):
    run = start([invalid, FIX])
    assert text_after(run.propose().proposals[0]) == FIXED
    assert run.server.requests[1].body["messages"][-1]["content"][0]["is_error"]
    assert [{tool.valid for tool in each.tools} for each in run.calls] == [{False}, {True}]


def test_invalid_calls_run_out(start):
    run = start([call("nonsense")])
    assert run.propose().unusable
    assert len(run.calls) == MAX_INVALID_TURNS


def test_look_ups_run_out_after_a_warning(start):
    run = start([READ])
    assert run.propose().unusable
    warned = ["last turn" in request.last for request in run.server.requests]
    assert warned == [False] * (MAX_TURNS - 1) + [True]


def test_a_reply_without_a_patch_is_unusable_and_changes_the_next_prompt(start):
    run = start(["I am not sure.", "```python\ndef area(width, height):\n  return 6\n```"])
    assert run.propose().unusable
    assert "return 6" in text_after(run.propose().proposals[0])
    assert ["no usable edit" in request.text for request in run.server.requests] == [False, True]


def test_the_model_may_find_the_test_outdated(start):
    with pytest.raises(Stop, match="Sums are meant") as stop:
        start([outdated("Sums are meant.")]).propose()
    assert stop.value.reason == "test_outdated"


def diagnoses_then(first, second):
    def script(request):
        if "numbered list" in request.text:
            ideas = "1. It must multiply.\n2. It must subtract.\n3. it must subtract."
            return f"```python\n{SHAPES}```\n{ideas}"
        return first if 'your diagnosis">\nIt must multiply' in request.text else second

    return script


def test_siblings_branch_on_distinct_diagnoses_in_parallel_on_a_warm_cache(start):
    both = threading.Barrier(2, timeout=20)
    run = start(diagnoses_then(FIX.but(during=both.wait), WRONG.but(during=both.wait)))
    first, second = run.propose(width=3).proposals
    assert text_after(first) == FIXED
    assert "width - height" in text_after(second)
    assert first.prior > second.prior
    assert [each.asked.purpose for each in run.calls] == ["diagnose", "draft", "draft"]
    assert all(request.usage["cache_read_input_tokens"] for request in run.server.requests[1:])


def test_a_patch_in_place_of_diagnoses_is_taken(start):
    run = start([FIX])
    assert text_after(run.propose(width=3).proposals[0]) == FIXED
    assert len(run.calls) == 1


def test_one_branch_that_blames_the_test_only_adds_a_warning(start):
    batch = start(diagnoses_then(FIX, outdated("Sums."))).propose(width=2)
    assert len(batch.proposals) == 1
    assert "out of date" in batch.warnings[0]


def test_parallel_expansions_write_the_cache_once(start):
    run = start([FIX.but(before=lambda: threading.Event().wait(0.1))])
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run.proposer.propose, [run.request() for _ in range(3)]))
    writes = [request.usage["cache_creation_input_tokens"] > 0 for request in run.server.requests]
    assert writes == [True, False, False]


def test_a_stall_moves_up_to_the_next_model_and_an_improvement_does_not(start):
    cheap, expensive = "claude-haiku-5-5", "claude-opus-5-6"
    run = start([WRONG], model=(cheap, expensive))
    for fixed in (0, 1, 0, 0, 1, 0):
        run.validate(run.propose().proposals[0], fixed=fixed)
    drafts = [call.asked for call in run.calls if call.asked.purpose == "draft"]
    assert [draft.model for draft in drafts] == [cheap] * 4 + [expensive] * 2
    assert [note.text for note in run.state.notes] == [
        f"{cheap} has stalled; moving up to {expensive}."
    ]


def test_a_question_shares_the_cache_and_the_budget_and_gets_text(start):
    run = start([FIX, READ, "It looks right."])
    run.propose()
    context, root = CallContext(Cancel(), lambda: 60, node=0), run.examine(run.root)
    answer = run.proposer.session.ask(
        context, root, "review", lambda prompt_context: "Is it right?"
    )
    assert answer == "It looks right."
    assert run.server.requests[1].usage["cache_read_input_tokens"]
    assert [each.asked.purpose for each in run.calls] == ["draft", "review", "review"]
    assert not run.calls[1].tools[0].valid
