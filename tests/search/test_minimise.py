"""Which hunks the search drops from a passing patch, and how the report then describes it."""

from pathlib import Path

import pytest

from repairer.propose.protocol import RULE_BASED, Batch, Proposal
from repairer.report.model import diagnosis
from tests.search.searches import ListProposer, Model, code, write
from tests.search.test_review import after_templates
from tests.support.messages_server import call

TWIN = ("    return n\n", "    return +n\n")  # No test needs this edit.
REPAIRS = [("n * 2", "n * n"), ("n + 2", "n * 2"), ("n + 1", "-n")]


def submit(diagnosis, replacements, **fields):
    edits = [{"path": "calc.py", "old": old, "new": new} for old, new in replacements]
    return call("submit_edits", diagnosis=diagnosis, edits=edits, **fields)


class Rule:
    """Makes these replacements once in each node that it is given."""

    name = "templates"
    traits = RULE_BASED

    def __init__(self, replacements, at_root=True):
        self._replacements = replacements
        self._at_root = at_root

    def propose(self, request):
        if (request.node.parent is None) != self._at_root:
            return Batch(exhausted=True)
        files = request.examine(request.node).evidence.files
        text = files["calc.py"].decode()
        for old, new in self._replacements:
            text = text.replace(old, new)
        patch = files.edited({"calc.py": text.encode()})
        return Batch((Proposal(patch, "edit", "rule", "calc.py:14", 0.9),), exhausted=True)


def handed_over(search):
    assert search.reason == "accepted", search.result.message
    return Path(search.result.patch_file).read_text()


def described(search):
    return diagnosis(search.state.nodes[search.state.accepted.node])


def test_a_rules_needless_hunk_goes_and_is_not_named(start):
    search = start(None, Rule([*REPAIRS, TWIN])).finish()
    assert "+n" not in handed_over(search)
    assert described(search) == ["edit at calc.py:2 (templates, in part)"]


def test_a_rule_keeps_an_import_that_only_an_untested_path_needs(start):
    repairs = [*REPAIRS, ("-n", "-n if n else pos(n)"), ("def double", "import os\ndef double")]
    repairs.append(("def same", "from operator import pos\ndef same"))
    patch = handed_over(start(None, Rule(repairs)).finish())
    assert "import pos" in patch
    assert "import os" not in patch


def test_a_rule_that_builds_on_an_authors_patch_leaves_that_whole(start):
    first = submit("Two of three.", [*REPAIRS[:2], TWIN])
    model = Model(first, "Hmm.", review=["APPROVE"])
    search = start(model, Rule(REPAIRS[2:], at_root=False)).finish()
    assert "+n" in handed_over(search)
    assert [line.rpartition(" ")[2] for line in described(search)] == ["model)", "(templates)"]


def test_the_models_version_of_a_rules_patch_is_the_one_handed_over(start):
    commented = write("a3", code("a3").replace("-n", "-n  # Not n + 1."))
    search = after_templates(
        start, ListProposer("a3"), draft=commented, review=[commented]
    ).finish()
    assert "# Not n + 1." in handed_over(search)
    assert described(search) == ["a3 (at calc.py:2; model)"]


def test_an_attempt_that_gained_nothing_and_was_left_behind_goes(start):
    search = start(Model(submit("A guess.", [TWIN]), submit("Three faults.", REPAIRS))).finish()
    assert search.expanded == "root A guess."
    assert "+n" not in handed_over(search)
    assert described(search) == ["Three faults. (at calc.py:2; model)"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (submit("One fault.", [REPAIRS[0], TWIN]), submit("The rest.", REPAIRS[1:])),
        (submit("A twin.", [TWIN]), submit("Faults.", REPAIRS, explanation="`same` has it too.")),
        (
            submit("A slip.", [("n + 1", "n + 7"), TWIN]),
            submit("Corrected.", [*REPAIRS[:2], ("n + 7", "-n")]),
        ),
    ],
    ids=["it gained", "it is mentioned", "it was corrected"],
)
def test_any_other_earlier_attempt_stays(start, first, second):
    search = start(Model(first, second)).finish()
    assert search.purposes == ["draft", "revise"]
    assert "+n" in handed_over(search)
