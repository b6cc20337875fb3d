"""The question for the user: an input on which plausible patches disagree."""

import ast
import builtins
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from repairer.patch.patch import Files, PatchedFiles
from repairer.python.source import definitions, load_source, parse
from repairer.record.events import PruneRule
from repairer.record.evidence import Choice, Evidence, EvidenceKind, Question
from repairer.record.state import Node
from repairer.search.tree import Tree
from repairer.verification.assessment.behaviour import compare_seeds, in_words, simplest
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.messages import Behaviour, Call, CallOutcome

_MAX_CHOICES = 4


class _Probed(NamedTuple):
    """How a probe ended, with the test's call from which it was derived."""

    seed: Call
    outcome: CallOutcome


def behave_alike(one: Behaviour, other: Behaviour) -> bool | None:
    """Return whether two patches agree on all their common probes; None if they have none."""
    probes = [probe for seed in compare_seeds(one, other) for probe in seed.probes]
    return not any(probe.differs for probe in probes) if probes else None


def find_question(behaviours: Mapping[Node, Behaviour], files: Files) -> Question | None:
    """Return the simplest input that tells the first patch from the next one that differs."""
    best, *others = behaviours.values()
    for other in others:
        seeds = compare_seeds(best, other)
        if difference := simplest(probe for seed in seeds for probe in seed.probes):
            choices: dict[str, Choice] = {}
            for choice in _choices(difference.call, behaviours, files):
                choices.setdefault(choice.outcome, choice)
            if len(choices) > 1:
                return Question(difference.call, tuple(choices.values())[:_MAX_CHOICES])
    return None


def prune_by_answer(nodes: Sequence[Node], tree: Tree, cancel: Cancel) -> bool:
    """Prune the assessed nodes that contradict the user's answer. Return whether there were any."""
    question = tree.state.question
    if question is None or not tree.state.is_answered:
        return False
    wrong = []
    for node in nodes:
        outcome = _outcome_of(question, node, tree, cancel) if node.assessed else None
        if question.answer:
            is_wrong = outcome not in (None, question.answer.outcome)
        else:  # The user said that none of the choices is right.
            is_wrong = any(outcome == choice.outcome for choice in question.choices)
        if is_wrong:
            tree.prune(node, PruneRule.ANSWER)
            wrong.append(node)
    return bool(wrong)


def answer_evidence(node: Node, tree: Tree, cancel: Cancel) -> Iterator[Evidence]:
    """Yield evidence if the node does what the user answered."""
    question = tree.state.question
    if question and question.answer:
        outcome = question.answer.outcome
        if _outcome_of(question, node, tree, cancel) == outcome:
            yield EvidenceKind.ANSWER.evidence(f"As you answered, `{question.call}` {outcome}.")


def _outcome_of(question: Question, node: Node, tree: Tree, cancel: Cancel) -> str | None:
    """Return the words for what a patch does on the question's input; None if it was not tried."""
    probed = _find_probe(question.call, tree.assess(node, cancel).behaviour)
    return in_words(probed.outcome) if probed else None


def _choices(call: str, behaviours: Mapping[Node, Behaviour], files: Files) -> Iterator[Choice]:
    for node, behaviour in behaviours.items():
        if probed := _find_probe(call, behaviour):
            test = _test_file(call, probed, PatchedFiles(files, node.patch))
            yield Choice(node.id, in_words(probed.outcome), test)


def _find_probe(call: str, behaviour: Behaviour) -> _Probed | None:
    for key, seed in behaviour.seeds.items():
        for probe in seed.probes.values():
            if probe.text == call and probe.is_readable and key in behaviour.calls:
                return _Probed(behaviour.calls[key], probe.outcome)
    return None


def _test_file(call: str, probed: _Probed, files: Files) -> str | None:
    """Return a test of the outcome, or None if it takes more than the function's own module."""
    seed, outcome = probed
    defined = definitions(load_source(files.get(seed.path, b"")))
    if any(isinstance(each.node, ast.AsyncFunctionDef) for each in defined.get(seed.function, ())):
        return None
    if seed.outcome is None:  # It gives an iterator, whose items were compared.
        call = f"list({call})"
    if outcome.end == "raised":
        header, body = "import pytest\n\n", f"with pytest.raises({outcome.value}):\n        {call}"
    elif outcome.end == "returned" and seed.function != "__init__":
        operator = "is" if outcome.value in ("None", "True", "False") else "=="
        header, body = "", f"assert {call} {operator} {outcome.value}"
    else:
        return None
    function = f"def test_{seed.function.strip('_')}():\n    {body}\n"
    tree = parse(function)
    if tree is None or "..." in function or not all(map(str.isidentifier, seed.module.split("."))):
        return None
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - {"pytest"}
    imported = {name for name in names if any(not each.classes for each in defined.get(name, ()))}
    if not imported or not all(hasattr(builtins, name) for name in names - imported):
        return None
    return f"{header}from {seed.module} import {', '.join(sorted(imported))}\n\n\n{function}"
