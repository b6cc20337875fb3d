"""Among patches that all pass, evidence beyond the tests picks one and sets the confidence."""

from contextlib import closing
from pathlib import Path

import pytest

from repairer.guard.guard import Guard
from repairer.patch.patch import Patch
from repairer.record.events import NodeProposed, ValidationResult
from repairer.record.state import Node
from repairer.search.selection import select
from repairer.verification.execution import TestMode
from repairer.verification.measure import measure_baseline
from repairer.verification.suite import Suite
from repairer.verification.verifier import Verifier
from repairer.workspace.history import RecentChange
from repairer.workspace.snapshot import take_snapshot
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Project
from repairer_sandboxes.environment import find_environment
from repairer_sandboxes.local import ProcessSandbox
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.protocol import Limits
from tests.support.repos import write_files

SOURCE = """\
LOG = []


def fee(amount):
    if amount < 0:
        LOG.append(amount)
        amount = 0
    if amount > 100:
        return 0
    flat = 5
    return flat


def last(amounts):
    return amounts[-1]
"""
TESTS = """\
from fees import fee, last

def test_free_from_a_hundred(): assert fee(100) == 0
def test_small(): assert fee(10) == 5
def test_refund(): assert fee(-1) == 5
def test_runs(): fee(60), fee(500)
def test_last(): assert last([1, 2]) == 2
"""
RIGHT = ("> 100", ">= 100")


@pytest.fixture(scope="module")
def verifier(tmp_path_factory, lean_python):
    directory = tmp_path_factory.mktemp("selection")
    (directory / "runs/run").mkdir(parents=True)
    write_files(directory / "repo", {"fees.py": SOURCE, "test_fees.py": TESTS})
    snapshot = take_snapshot(directory / "repo", directory / "runs/run")
    sandbox = ProcessSandbox(find_environment(Path(directory), str(lean_python), {}), Limits())
    with closing(Pool(sandbox, Project(snapshot, import_roots=(".",)), 1)) as pool:
        suite = Suite(pool)
        baseline = measure_baseline(suite, (), Cancel(), lambda done, total: None)
        guard = Guard(snapshot)
        yield Verifier(suite, snapshot, baseline, guard, (), lambda *_: None, on_flaky=pytest.fail)


def choose(verifier, *rivals):
    nodes, root = [], Node(NodeProposed(0, 0, "", "", Patch(), ""), None, 0)
    for number, (prior, *edits) in enumerate(rivals, 1):
        text = SOURCE
        for old, new in edits:
            text = text.replace(old, new)
        patch = Patch.between(verifier.snapshot, {"fees.py": text.encode()})
        node = Node(
            NodeProposed(number, 0, "templates", "edit", patch, "", rule="r", prior=prior), root, 1
        )
        node.validation = verifier.validate(
            patch, ValidationResult(()), TestMode.RETEST_LONG, Cancel()
        )
        assert node.passing
        nodes.append(node)
    return select(nodes, verifier, Cancel())


def test_a_lone_likely_patch_leaves_no_doubt(verifier):
    selection = choose(verifier, (0.7, RIGHT))
    assert (selection.warnings, selection.notes) == ((), ())


def test_an_unlikely_kind_of_edit_is_doubted(verifier):
    assert "often fit the tests" in choose(verifier, (0.1, RIGHT)).warnings[0]


def test_changing_an_unchecked_result_loses_to_a_lower_prior(verifier):
    careless = (0.8, ("> 100", "> 50"))
    assert choose(verifier, careless, (0.7, RIGHT)).node.id == 2
    assert "fee(amount=60) gave 5 and now gives 0" in choose(verifier, careless).warnings[0]


def test_changing_the_callers_list_is_a_changed_result(verifier):
    [warning] = choose(verifier, (0.7, RIGHT, ("amounts[-1]", "amounts.pop()"))).warnings
    assert "last(amounts=[1, 2]) gave 2 and now gives 2, changing `amounts`" in warning


def test_making_code_dead_loses_to_a_lower_prior(verifier):
    deadening = (0.9, RIGHT, ("< 0", "< -9"))
    assert choose(verifier, deadening, (0.7, RIGHT)).node.id == 2
    assert "fees.py:6" in choose(verifier, deadening).warnings[0]


def test_leaving_a_variable_unused_loses_to_a_lower_prior(verifier):
    orphaning = (0.9, RIGHT, ("return flat", "return 5"))
    assert choose(verifier, orphaning, (0.7, RIGHT)).node.id == 2
    assert "nothing uses `flat`" in choose(verifier, orphaning).warnings[0]


@pytest.mark.parametrize(("earlier", "winner"), [(">= 100", 1), ("in range(100, 10**9)", 2)])
def test_only_a_slight_undo_beats_an_unlikely_edit(verifier, monkeypatch, earlier, winner):
    undo, unlikely = ("> 100", earlier), ("> 100", "+ 1 > 100")
    before = {"fees.py": SOURCE.replace(*undo).encode()}
    change = RecentChange("a commit", before=before, after={"fees.py": SOURCE.encode()})
    monkeypatch.setattr(verifier, "changes", [change])
    selection = choose(verifier, (0.5, undo), (0.44, unlikely))
    assert (selection.node.id, bool(selection.warnings)) == (winner, True)
    assert choose(verifier, (0.5, undo), (0.7, unlikely)).node.id == 2


def test_a_middling_prior_is_enough_unless_a_rival_differs(verifier):
    assert choose(verifier, (0.55, RIGHT)).warnings == ()
    assert choose(verifier, (0.55, RIGHT), (0.1, ("> 100", "> 99"))).warnings == ()
    assert choose(verifier, (0.55, RIGHT), (0.1, ("> 100", "> 98"))).warnings


def test_a_close_rival_at_another_place_is_a_doubt_though_no_probe_differs(verifier):
    elsewhere = (0.69, ("def fee(amount):", "def fee(amount, n=100):\n    amount += amount == n"))
    assert "another place" in choose(verifier, (0.7, RIGHT), elsewhere).warnings[0]


def test_a_new_crash_on_a_nearby_input_is_a_doubt(verifier):
    fragile = (0.7, RIGHT, ("    if amount < 0", "    1 / (amount - 11)\n    if amount < 0"))
    assert "fee(amount=11) raises ZeroDivisionError" in choose(verifier, fragile).warnings[0]


def test_a_probe_that_blocks_does_not_lose_the_others(verifier):
    sleepy = ("    flat = 5", "    __import__('time').sleep(3600 * (amount == 11))\n    flat = 5")
    selection = choose(verifier, (0.9, RIGHT, sleepy), (0.1, ("> 100", ">= 99")))
    assert "fee(amount=99)" in selection.notes[0]


@pytest.mark.parametrize(("prior", "field"), [(0.69, "warnings"), (0.2, "notes")])
def test_the_input_that_tells_rivals_apart_is_shown(verifier, prior, field):
    selection = choose(verifier, (0.7, RIGHT), (prior, ("> 100", ">= 99")))
    assert selection.node.id == 1
    (warning,) = getattr(selection, field)
    assert "fee(amount=99)" in warning
    assert "with this patch it gives 5, with that one it gives 0" in warning
