"""The learned models of template edits. `python -m benchmarks.training` writes their weights.

Both are linear in named features, so `weights.json` can be read as it is.
"""

import builtins
import keyword
import math
import re
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

import msgspec
from msgspec import Struct

WEIGHTS_FILE = Path(__file__).with_name("weights.json")

_TOKEN = re.compile(r"""\w*"[^"\n]*"|\w*'[^'\n]*'|\w+|[<>=!]=|//|\*\*|[-+*/%<>=&|^~.\[]""")
# Only Python's own words are features. A project's names would not carry over to another.
_PYTHON_WORDS = frozenset(
    {
        *keyword.kwlist,
        *dir(builtins),
        *dir(str),
        *dir(list),
        *dir(dict),
        *dir(set),
        "self",
        "0",
        "1",
    }
)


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


def context_features(rule: str, statement: str, old: str, new: str) -> list[str]:
    """Return the features of an edit that replaces `old` with `new` in this kind of statement."""
    before, after = _tokens(old), _tokens(new)
    changes = [f"adds {token}" for token in sorted(after - before)]
    changes += [f"removes {token}" for token in sorted(before - after)]
    changes = [_without_own_name(change) for change in changes]
    return [
        f"{rule} in {statement}",
        *dict.fromkeys(changes),
        *dict.fromkeys(f"{rule} {change}" for change in changes),
    ]


@lru_cache(maxsize=256)  # The edits of one node share their old text.
def _tokens(text: str) -> frozenset[str]:
    return frozenset(_TOKEN.findall(text))


@lru_cache(maxsize=4096)
def _without_own_name(change: str) -> str:
    verb, _, token = change.partition(" ")
    if token[-1] in "'\"":
        return f"{verb} a string"
    if token in _PYTHON_WORDS or not re.match(r"\w", token):
        return change
    return f"{verb} a number" if token[0].isdigit() else f"{verb} a name"
