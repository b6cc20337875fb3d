"""The ways to repair that a benchmark compares, by name."""

import re
from dataclasses import dataclass, field
from typing import Any

from repairer.stops import bad_input

BASELINE = "one-pass"

_TREES = ("best-first", "beam", "breadth-first", "depth-first", "thompson")
_GROUPS = {
    "model": (
        *(BASELINE, "one-pass-verified", "refine-blind", "refine", "self-refine", "vote"),
        *("best-first", "best-first:3", "beam:2", "beam:4"),
        *("breadth-first:2", "depth-first:2", "thompson"),
    ),
    "keyless": tuple(f"keyless/{strategy}" for strategy in _TREES),
}
_STRATEGY_BY_ARM = {
    "one-pass-verified": "one-pass",
    "refine-blind": "refine",
    **{name: name for name in ("one-pass", "refine", "self-refine", "vote", *_TREES)},
}
_NAME = re.compile(r"(?P<keyless>keyless/)?(?P<kind>[a-z-]+)(?::(?P<width>[0-9]{1,2}))?")
_MOST_WIDTH = 32


@dataclass(frozen=True)
class Method:
    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    blind: bool = False

    @property
    def uses_model(self) -> bool:
        return "model" in self.settings["proposer"]

    @property
    def verified(self) -> bool:
        """Without the verifier, the first draft is handed over whatever it does."""
        return self.name != BASELINE

    @property
    def run_name(self) -> str:
        """Both kinds of one pass are read from the same run."""
        return BASELINE if self.name == "one-pass-verified" else self.name


def parse_methods(text: str) -> list[Method]:
    words = [word.strip().lower() for word in text.split(",")]
    return [_arm(name) for name in dict.fromkeys(n for w in words for n in _GROUPS.get(w, [w]))]


def _arm(name: str) -> Method:
    parts = _NAME.fullmatch(name)
    if not parts or parts["kind"] not in (_TREES if parts["keyless"] else _STRATEGY_BY_ARM):
        raise bad_input(
            f"There is no arm {name!r}; name model, keyless, or any of "
            f"{', '.join(_STRATEGY_BY_ARM)}, where a tree search may have keyless/ before it."
        )
    kind, keyless = parts["kind"], bool(parts["keyless"])
    settings: dict[str, Any] = {
        "strategy": _STRATEGY_BY_ARM[kind],
        "proposer": ["templates" if keyless else "model"],
    }
    if parts["width"]:
        widths = ["beam_width"] * (kind == "beam") + ["votes"] * (kind == "vote")
        widths += ["branching"] * (kind in _TREES and not keyless)
        if not widths or not 1 <= int(parts["width"]) <= _MOST_WIDTH:
            remedy = f"give one from 1 to {_MOST_WIDTH}" if widths else "leave the width out"
            raise bad_input(f"The arm {name} cannot have that width; {remedy}.")
        settings |= dict.fromkeys(widths, int(parts["width"]))
    return Method(name, settings, blind=kind == "refine-blind")
