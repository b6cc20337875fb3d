"""Code from an outside source is not suspected of being fitted to the tests; other code is."""

import pytest

from repairer.propose.protocol import Proposal
from repairer.record.events import ROOT
from repairer.search.tree import Tree
from repairer_sandboxes.cancel import Cancel
from tests.verification.helpers import open_harness

OLD = "def flag(text):\n    return strtobool(text)\n"
PORTED = f"""\
def strtobool(value):
    if value.lower() in ("y", "yes", "t", "true", "on", "1"):
        return 1
    if value.lower() in ("n", "no", "f", "false", "off", "0"):
        return 0
    raise ValueError(value)

{OLD}"""
TESTS = """\
from tool import flag

def test_most(): assert all(flag(each) for each in ["y", "yes", "true", "on", "1"])
def test_all(): assert all(flag(each) for each in ["y", "yes", "t", "true", "on", "1"])
def test_other(): assert flag("yes") and flag("jawohl")
"""
SUPPORT = "The standard library had this function."


@pytest.fixture(scope="module")
def objections(tmp_path_factory, lean_python, quickest_sandbox):
    """Return a function that assesses a chain of nodes, each given as text, summary and support."""
    files = {"tool.py": OLD, "test_tool.py": TESTS}
    directory = tmp_path_factory.mktemp("supplied")
    with open_harness(directory, files, lean_python, quickest_sandbox) as harness:
        tree = Tree(harness.run.recorder, harness.verifier)

        def objections(target, *steps):
            harness.baseline.targets = (f"test_tool.py::test_{target}",)
            node = tree.state.nodes[ROOT]
            for text, summary, support in steps:
                proposal = Proposal(harness.patch({"tool.py": text}), summary, support=support)
                node = tree.add(node, "any", proposal, str(len(tree.state.nodes)))
            tree.assess(node, Cancel())
            return [(item.kind, item.line) for item in node.objections]

        yield objections


@pytest.mark.parametrize(("target", "kind"), [("most", "only_test_input"), ("all", "test_literal")])
def test_the_same_code_is_suspected_only_without_an_outside_source(objections, target, kind):
    assert objections(target, (PORTED, "port", SUPPORT)) == []
    assert objections(target, (PORTED, "port", "")) == [(kind, 2)]


def test_formatted_code_keeps_its_source(objections):
    formatted = PORTED.replace('"', "'")
    assert objections("most", (PORTED, "port", SUPPORT), (formatted, "port", "")) == []


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("return strtobool", "return text == 'jawohl' or strtobool", 9),
        ('"1"):', '"1") or value == "jawohl":', 2),
    ],
)
def test_a_later_edit_is_suspected_even_within_the_supplied_code(objections, old, new, line):
    steps = (PORTED, "port", SUPPORT), (PORTED.replace(old, new), "edit", "")
    assert ("test_literal", line) in objections("other", *steps)
