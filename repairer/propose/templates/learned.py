"""The learned models of template edits. `python -m benchmarks.training` writes their weights.

Both are linear in named features, so `weights.json` can be read as it is.
"""

import math
import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from pathlib import Path

import msgspec
from msgspec import Struct

from repairer.propose.templates.rewriting import Code, Edit
from repairer.propose.templates.site import Site

WEIGHTS_FILE = Path(__file__).with_name("weights.json")

_TOKEN = re.compile(r"""\w*"[^"\n]*"|\w*'[^'\n]*'|\w+|[<>=!+-]=|//|\*\*|\S""")
_MAX_CONTEXT_CHARS = 400  # Generated code has thousands of edits on one long line.


class Weights(Struct, frozen=True):
    """The weight of each feature. A feature that is not listed has none."""

    edit: dict[str, float]  # Each multiplies an edit's frequency by `exp(weight)`.
    patch: dict[str, float]  # Each adds to the log-odds that a passing patch is right.


@cache
def weights() -> Weights:
    return msgspec.json.decode(WEIGHTS_FILE.read_bytes(), type=Weights)


def edit_factor(features: Iterable[str]) -> float:
    """Return how much more often such an edit is the fix than its rule's own estimate says."""
    weight_by_feature = weights().edit
    return math.exp(sum(weight_by_feature.get(feature, 0) for feature in features))


def rule_feature(rule: str) -> str:
    return f"rule {rule}"


def context_features(site: Site, edit: Edit) -> Iterator[str]:
    """Yield what makes the edit more or less likely than others of its rule.

    Which tokens it adds or removes, and in what kind of statement, predicts nothing further on
    projects that were left out of the training.
    """
    text = site.code.source.text
    start = text.rfind("\n", 0, edit.spans[0].start) + 1
    stop = text.find("\n", edit.spans[-1].stop) + 1 or len(text)
    if stop - start > _MAX_CONTEXT_CHARS:
        return
    pieces: list[str] = []
    position = start
    for span in edit.spans:
        pieces += text[position : span.start], span.text
        position = span.stop
    old = _TOKEN.findall(text, start, stop)
    new = _TOKEN.findall("".join(pieces) + text[position:stop])
    if _triples_in(site.code).issuperset(_triples(new)):
        yield "every three tokens in a row are already in the file"
    reads = site.scope.reads
    variables = site.scope.bound_at.keys()
    if any(not reads[name] and name not in old for name in variables & new):
        yield "uses a variable that was unused"
    if any(0 < reads[name] <= old.count(name) - new.count(name) for name in variables & old):
        yield "leaves a variable unused"


@lru_cache(maxsize=32)
def _triples_in(code: Code) -> frozenset[tuple[str, ...]]:
    return frozenset(_triples(_TOKEN.findall(code.source.text)))


def _triples(tokens: list[str]) -> Iterator[tuple[str, ...]]:
    return zip(tokens, tokens[1:], tokens[2:], strict=False)
