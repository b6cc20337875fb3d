"""The kinds of edit that a model can give."""

from dataclasses import dataclass, field

from repairer.python.source import (
    Source,
)


@dataclass(frozen=True)
class Replace:
    """A search-and-replace edit."""

    path: str
    old: str  # Empty for a new file.
    new: str
    line: int | None = None  # Where a diff says that `old` starts.
    literal: bool = False  # From `submit_edits`, which promises to replace text exactly as given.
    shown: str = field(default="", repr=False)  # All that the model has read.

    def __str__(self) -> str:
        old, new = self.old.rstrip("\n"), self.new.rstrip("\n")
        return f"{self.path}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"


@dataclass(frozen=True)
class Rewrite:
    """An edit that replaces whole functions. The path is empty if the reply named none."""

    path: str
    block: Source

    def __str__(self) -> str:
        return f"{self.path}\n{self.block.text}".strip()


@dataclass(frozen=True)
class Move:
    """An edit that renames or deletes a file."""

    path: str
    destination: str | None  # None deletes the file.

    def __str__(self) -> str:
        return f"move {self.path} to {self.destination or '/dev/null'}"


Edit = Replace | Rewrite | Move


class EditError(Exception):
    """Why an edit cannot be applied, with lines from the file that help to correct it."""

    def __init__(self, problem: str, lines: str = "", *, ambiguous: bool = False) -> None:
        super().__init__(problem)
        self.problem = problem
        self.lines = lines
        self.ambiguous = ambiguous
        self.edit = ""  # The edit as text. It is filled in once that is known.
