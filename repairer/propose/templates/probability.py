"""Estimates how likely a template's patch is to be right, by logistic regression on its run."""

import math
from collections.abc import Mapping

from repairer.propose.templates.learned import rule_feature, weights
from repairer.propose.templates.proposer import RULES, weight_of
from repairer.propose.templates.syntax import SYNTAX
from repairer.record.events import ROOT
from repairer.record.evidence import EvidenceKind
from repairer.record.state import Node, RunState

BIAS = "bias"
LOW_CHANCE = "log of a very low chance of being the fix"
SHARE = "log of its share among passing patches"

_RULE_BY_NAME = {rule.name: rule for rule in (*RULES, SYNTAX)}

# Other kinds are too rare in the training data, and some would get a weight in a patch's favour.
_WEIGHTY_KINDS = (EvidenceKind.DEAD_CODE, EvidenceKind.TEST_LITERAL)
_TYPICAL_SUSPICION = 10  # So that the bias describes a typical patch.
# A higher chance than this predicts nothing, since the edits that a failure points to most clearly
# also pass by coincidence most often. In real code, about 300 edits have a higher one.
_LOW_CHANCE = 0.0003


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
    edit_weights = _edit_weights(node)
    weight = math.prod(edit_weights)
    passing = (each for each in state.live.values() if each.passing and each is not node)
    others = [each for each in passing if each.proposed.rule in _RULE_BY_NAME]
    rivals = (each for each in others if len(each.objections) <= len(node.objections))
    rivals_weight = sum(math.prod(_edit_weights(each)) for each in rivals)
    suspicion = max(sum(suspect.score for suspect in state.suspects.get(ROOT, ())), 1)
    chance = min(edit_weights) / suspicion  # Of being the fix, before any test has run.
    return {
        BIAS: 1,
        LOW_CHANCE: math.log(min(chance / _LOW_CHANCE, 1)),
        SHARE: math.log(weight / (weight + rivals_weight)),
        # If edits of many kinds pass, the tests say little about which is right.
        "no other edit passes": not others,
        "log of the number of rules that pass": math.log(
            len({each.proposed.rule for each in (node, *others)})
        ),
        "log of the total suspicion": math.log(suspicion / _TYPICAL_SUSPICION),
        "further edits": len(rules) - 1,
        "has a warning": bool(node.warnings),
        "has evidence against it": bool(node.objections),
        **{rule_feature(rule.name): 1 for rule in rules},
        **{f"evidence {each.kind}": 1 for each in node.objections if each.kind in _WEIGHTY_KINDS},
    }


def _template_edits(node: Node) -> list[Node]:
    return [step for step in node.steps() if step.proposed.rule in _RULE_BY_NAME]


def _edit_weights(node: Node) -> list[float]:
    """Return the weights with which the patch's edits were proposed."""
    proposals = (edit.proposed for edit in _template_edits(node))
    return [weight_of(_RULE_BY_NAME[each.rule], each.prior) for each in proposals]
