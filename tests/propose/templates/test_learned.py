"""The features that the learned weights apply to."""

from types import SimpleNamespace

import pytest

from repairer.patch.patch import Patch
from repairer.propose.templates.learned import context_features, weights
from repairer.propose.templates.probability import probability
from repairer.propose.templates.project import ProjectIndex
from repairer.propose.templates.proposer import proposals, suspect_sites
from repairer.propose.templates.rewriting import Edit, Span
from repairer.record import events
from repairer.record.state import Node
from tests.propose.templates.cases import f
from tests.propose.templates.findings import before_and_after, findings


def features_of(marked):
    before, _ = before_and_after(marked)
    start = marked.index("<<")
    old, new = marked[start + 2 : marked.index(">>")].split("=>")
    found = findings(before)
    sites = (site for _, site in suspect_sites(ProjectIndex(found.evidence), found.suspects))
    site = next(site for site in sites if site.scope.function)
    return list(context_features(site, Edit((Span(start, start + len(old), new),), 1)))


@pytest.mark.parametrize(
    ("marked", "feature"),
    [
        (
            f("a", "g(a.strip())", "g(a<<=>.strip()>>)"),
            "every three tokens in a row are already in the file",
        ),
        (f("a, b", "return a + <<a=>b>>"), "uses a variable that was unused"),
        (f("a, b", "return a + <<b=>a>>"), "leaves a variable unused"),
    ],
)
def test_each_feature_of_an_edits_context_is_found_and_has_a_weight(marked, feature):
    assert features_of(marked) == [feature]
    assert feature in weights().edit


def test_an_ordinary_edit_has_no_feature():
    assert features_of(f("a, b", "return a <<+=>->> b")) == []


def test_the_missing_update_uses_the_value_that_is_looked_for():
    code = f("pairs", "seen = set()", "for a, b in pairs:", "    if b not in seen:", "        g(a)")
    summaries = (proposal.summary for proposal in proposals(findings(code)))
    assert next(each for each in summaries if "seen.add" in each) == "insert `seen.add(b)`"


def probability_of_first(*rules, prior=0.5):
    """Return the first patch's probability when patches of all these rules pass."""
    root = Node(events.NodeProposed(0, 0, "", "", Patch(), ""), None, 0)
    nodes = [
        Node(
            events.NodeProposed(number, 0, "templates", "", Patch(), "", rule=rule, prior=prior),
            root,
            1,
            validation=events.ValidationResult(()),
        )
        for number, rule in enumerate(rules, 1)
    ]
    state = SimpleNamespace(live={node.id: node for node in nodes}, suspects={})
    return probability(nodes[0], state)


def test_passing_edits_of_other_rules_count_against_a_patch_most():
    alone = probability_of_first("variable")
    with_its_like = probability_of_first("variable", "variable", "variable")
    with_others = probability_of_first("variable", "attribute", "callee")
    assert alone > with_its_like > with_others


def test_an_edit_from_the_far_end_of_the_order_is_unlikely():
    assert probability_of_first("variable", prior=0.1) < 0.4 < probability_of_first("variable")
