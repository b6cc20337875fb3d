"""Ranked places to look."""

from dataclasses import dataclass

from repairer.record.events import SuspectLine


@dataclass(frozen=True)
class SuspectFunction:
    path: str
    qualname: str
    first_line: int
    last_line: int
    score: float  # In [0, 1].


@dataclass(frozen=True)
class Suspects:
    """Both lists hold editable code only, the likeliest first."""

    lines: tuple[SuspectLine, ...] = ()
    functions: tuple[SuspectFunction, ...] = ()
