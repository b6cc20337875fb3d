import ast
import warnings
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import pytest

from repairer.locate.evidence import Suspects
from repairer.patch.patch import Patch, PatchedFiles
from repairer.propose.protocol import Findings
from repairer.propose.templates.proposer import TemplateProposer, proposals
from repairer.record.events import SuspectLine
from repairer_sandboxes.cancel import Cancel
from tests.propose.templates.cases import f
from tests.propose.templates.findings import before_and_after, findings, patched

SMALL = f("a, b", "return a < b")
AWKWARD = '''\
async def f(self, a, *rest, key=lambda x: -x, **more):
    global G
    if a: b = 1; c = 2
    elif (n := len(rest)) > 1: del more[n]
    async with a as (d, e):
        yield f"{a!r:>{n}} {more['k']}" 'x' f"""
        {d + 1}"""
    for i, *j in a[1:, ::2], (yield):
        assert not(i), {**more, 1: [k async for k in j if(k)]}
    else:
        raise E(await a, *rest, x=1 .real) from None
    b = a \\
        + 1
'''


def request(found, node=0):
    return SimpleNamespace(
        node=SimpleNamespace(id=node), examine=lambda node: found, cancel=Cancel()
    )


def test_batches_continue_until_a_small_file_is_exhausted():
    proposer, asked = TemplateProposer(), request(findings(SMALL))
    batches = [proposer.propose(asked)]
    while not batches[-1].exhausted:
        batches.append(proposer.propose(asked))
    made = [proposal for batch in batches for proposal in batch.proposals]
    assert 48 < len(made) < 2000
    assert made == list(proposals(findings(SMALL)))
    assert proposer.propose(asked).proposals == ()
    assert proposer.propose(request(findings(SMALL), node=1)).proposals[0] == made[0]


def test_a_proposal_says_what_it_does_and_where():
    first = next(p for p in proposals(findings(SMALL)) if p.rule == "comparison")
    assert (first.summary, first.location, first.warnings) == ("`<` → `<=`", "m.py:2", ())


def test_removing_code_gets_a_warning_and_is_less_plausible_than_correcting_it():
    by_rule = {p.rule: p for p in reversed(list(proposals(findings(SMALL))))}
    assert by_rule["remove-statement"].warnings
    assert 0 < by_rule["remove-statement"].prior < by_rule["comparison"].prior <= 1


def test_the_more_suspect_line_is_edited_first():
    found = findings(f("a, b", "g(a < b)", "h(a < b)"))
    suspects = Suspects((SuspectLine("m.py", 3, 1), SuspectLine("m.py", 2, 0.01)))
    first = islice(proposals(replace(found, suspects=suspects)), 10)
    assert {proposal.location for proposal in first} == {"m.py:3"}


def test_a_childs_patch_includes_its_parents_edit():
    found = findings(f("a, b", "g(a)", "return a < b"))
    original = found.evidence.files.original
    parent = Patch.between(original, {"m.py": f("a, b", "g(b)", "return a < b").encode()})
    child = Findings(replace(found.evidence, files=PatchedFiles(original, parent)), found.suspects)
    both = f("a, b", "g(b)", "return a <= b").encode()
    assert both in (patched(found, proposal) for proposal in proposals(child))


def test_edits_to_awkward_code_all_compile():
    found = findings(AWKWARD, error="KeyError: 'k'", compared=("'x {'", "==", "'y\\n\"'"))
    made = list(islice(proposals(found), 2500))
    assert len(made) == 2500
    with warnings.catch_warnings(action="ignore"):
        for proposal in made:
            tree = ast.parse(patched(found, proposal), proposal.summary, feature_version=(3, 8))
            compile(tree, proposal.summary, "exec")


def test_files_that_are_not_python_yield_nothing():
    found = findings(SMALL, others={"data.json": "{"})
    assert not list(proposals(replace(found, suspects=Suspects((SuspectLine("data.json", 1, 1),)))))


@pytest.mark.parametrize(
    "marked",
    [
        "type N = int\ndef f[T: N = int](a: T, b):\n    return a <<<=><=>> b\n",
        'def f(a, d):\n    return f"é{d["k"]}{"\\n".join(d)}{a <<+=>->> 1}"\n',
        'def f(a):\n    return t"{a <<+=>->> 1}"\n',
        "def f(a):\n    try:\n        g()\n    except A, B:\n        return <<True=>False>>\n",
        "lazy import os\ndef f(a):\n    return [*b for b in a if b <<<=><=>> 1]\n",
    ],
)
def test_newer_syntax_is_edited_in_place(marked):
    before, after = before_and_after(marked)
    found = findings(before)
    assert after.encode() in [patched(found, p) for p in islice(proposals(found), 500)]


def test_a_syntax_error_beside_newer_syntax_is_repaired_alone():
    before, after = before_and_after("type N = int\ndef f[T](a)<<=>:>>\n    return t'{a}'\n")
    found = findings(before, error="SyntaxError: expected ':'")
    assert patched(found, next(proposals(found))) == after.encode()


def test_no_edit_turns_utcnow_into_local_time():
    code = f("", "return datetime.utcnow().year, datetime.now(), datetime.today()")
    hunks = [each.hunk for p in proposals(findings(code)) for each in p.patch.hunks]
    assert hunks
    assert all("utcnow" in hunk.text for hunk in hunks if hunk.removed)
