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

_RULE_BY_NAME = {rule.name: rule for rule in (*RULES, SYNTAX)}


def probability(node: Node, state: RunState) -> float | None:
    """Return the chance that the node's patch is right if it passes, or None if no rule wrote it.

    Until the node is assessed, this assumes the evidence that speaks for a patch.
    """
    features = patch_features(node, state)
    return None if features is None else logistic(features, weights().patch)


def logistic(features: Mapping[str, float], weight_by_feature: Mapping[str, float]) -> float:
    log_odds = sum(weight_by_feature.get(name, 0) * value for name, value in features.items())
    return (1 + math.tanh(log_odds / 2)) / 2


def patch_features(node: Node, state: RunState) -> dict[str, float] | None:
    """Return what the probability is estimated from, or None if no rule wrote the patch."""
    if node.proposed.rule not in _RULE_BY_NAME:
        return None
    edits = _template_edits(node)
    rules = [_RULE_BY_NAME[edit.proposed.rule] for edit in edits]
    weight = _weight(node)
    passing = (each for each in state.live.values() if each.passing and each is not node)
    others = [each for each in passing if each.proposed.rule in _RULE_BY_NAME]
    rival_weight = sum(map(_weight, others))
    suspicion = sum(suspect.score for suspect in state.suspects.get(ROOT, ()))
    kinds = [each.kind for each in node.evidence] if node.assessed else _FAVOURABLE
    return {
        BIAS: 1,
        "log of the edit's weight": math.log(weight) + 5,
        "log of its share among passing patches": math.log(weight / (weight + rival_weight)),
        "log of the other passing patches": math.log1p(len(others)),
        "log of the rule's precision": sum(math.log(rule.precision / 0.7) for rule in rules),
        "log of the total suspicion": math.log(max(suspicion, 1) / 10),
        "log of the targets": math.log(min(max(len(state.targets), 1), 8)),
        "further edits": len(edits) - 1,
        "has a warning": bool(node.warnings),
        "has evidence against it": bool(node.objections),
        **{rule_feature(rule.name): 1 for rule in rules},
        **{f"evidence {kind}": 1 for kind in kinds},
    }


_FAVOURABLE = [EvidenceKind.GENERALISES, EvidenceKind.MUTANTS_CAUGHT]


def _template_edits(node: Node) -> list[Node]:
    return [step for step in node.steps() if step.proposed.rule in _RULE_BY_NAME]


def _weight(node: Node) -> float:
    """Return the product of the weights with which the patch's edits were proposed."""
    return math.prod(
        weight_of(_RULE_BY_NAME[edit.proposed.rule], edit.proposed.prior)
        for edit in _template_edits(node)
    )
