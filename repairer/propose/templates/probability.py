"""Estimates how likely a template's patch is to be right, by logistic regression on its run."""

import math
from collections.abc import Mapping

from repairer.propose.templates.learned import rule_feature, weights
from repairer.propose.templates.proposer import RULES, weight_of
from repairer.propose.templates.syntax import SYNTAX
from repairer.record.events import ROOT
from repairer.record.state import Node, RunState

BIAS = "bias"

_RULE_BY_NAME = {rule.name: rule for rule in (*RULES, SYNTAX)}

# Each number is divided by a typical value, so that the bias describes a typical patch.
_TYPICAL_WEIGHT = 0.007
_TYPICAL_PRECISION = 0.7
_TYPICAL_SUSPICION = 10
_LOW_WEIGHT = 0.0025  # A search gets to such edits after a few hundred candidates.
_LEAST_FAILING_SHARE = 0.04  # A smaller share says more about the suite's size than the fault.
_EXTRA_PASSING_TESTS = 10  # Added to that share's total, since one test of one is little evidence.


def probability(node: Node, state: RunState) -> float | None:
    """Return the chance that the node's patch is right if it passes, or None if no rule wrote it.

    Until the node is assessed, this assumes that nothing will be found against it.
    """
    features = patch_features(node, state)
    return None if features is None else logistic(features, weights().patch)


def logistic(features: Mapping[str, float], weight_by_feature: Mapping[str, float]) -> float:
    log_odds = sum(weight_by_feature.get(name, 0) * value for name, value in features.items())
    return (1 + math.tanh(log_odds / 2)) / 2


def patch_features(node: Node, state: RunState) -> dict[str, float] | None:
    """Return what the probability is estimated from, or None if no rule wrote the patch.

    A patch of several edits is judged by the least likely of them.
    """
    if node.proposed.rule not in _RULE_BY_NAME:
        return None
    rules = [_RULE_BY_NAME[edit.proposed.rule] for edit in _template_edits(node)]
    precision = min(rule.precision for rule in rules)
    edit_weights = _edit_weights(node)
    weight = math.prod(edit_weights)
    passing = (each for each in state.live.values() if each.passing and each is not node)
    others = [each for each in passing if each.proposed.rule in _RULE_BY_NAME]
    rivals_weight = sum(math.prod(_edit_weights(each)) for each in others if not each.objections)
    suspicion = max(sum(suspect.score for suspect in state.suspects.get(ROOT, ())), 1)
    targets = max(len(state.targets), 1)
    tests = targets + (state.baseline.passed if state.baseline else 0)
    failing_share = targets / (tests + _EXTRA_PASSING_TESTS)
    changed_share = node.measures.changed_probes / max(node.measures.probes, 1)
    return {
        BIAS: 1,
        "log of the edit's weight": math.log(min(edit_weights) / _TYPICAL_WEIGHT),
        "log of a very low weight": math.log(min(*edit_weights, _LOW_WEIGHT) / _LOW_WEIGHT),
        "log of its share among passing patches": math.log(weight / (weight + rivals_weight)),
        # If many edits pass, the tests say little about which is right.
        "log of the number of passing patches": math.log(1 + len(others)),
        # A fault that few tests notice seldom affects most inputs.
        "share of inputs changed, less that of tests failing": max(
            changed_share - targets / tests, 0
        ),
        "log of the rule's precision": math.log(precision / _TYPICAL_PRECISION),
        "log of the total suspicion": math.log(suspicion / _TYPICAL_SUSPICION),
        "log of the share of tests that fail": math.log(
            max(failing_share / _LEAST_FAILING_SHARE, 1)
        ),
        "further edits": len(rules) - 1,
        "has a warning": bool(node.warnings),
        "has evidence against it": bool(node.objections),
        **{rule_feature(rule.name): 1 for rule in rules},
        **{f"evidence {each.kind}": 1 for each in node.objections},
    }


def _template_edits(node: Node) -> list[Node]:
    return [step for step in node.steps() if step.proposed.rule in _RULE_BY_NAME]


def _edit_weights(node: Node) -> list[float]:
    """Return the weights with which the patch's edits were proposed."""
    proposals = (edit.proposed for edit in _template_edits(node))
    return [weight_of(_RULE_BY_NAME[each.rule], each.prior) for each in proposals]
