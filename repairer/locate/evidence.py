"""What is known about one node's failures. All line numbers are those of the node's code."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field

from repairer.patch.model import PatchedFiles
from repairer_sandboxes.reports import Failure, Observations

Lines = Mapping[str, frozenset[int]]
"""Line numbers, counted from 1, by path."""


@dataclass(frozen=True)
class FailingTest:
    id: str  # A test, a file that could not be collected, or STARTUP.
    failure: Failure
    lines: Lines = field(default_factory=dict)
    regression: bool = False  # It passed before the node's patch.


@dataclass(frozen=True)
class Evidence:
    files: PatchedFiles
    failing: tuple[FailingTest, ...]
    editable: Callable[[str], bool]  # Whether the guard lets a patch change this path.
    passed: int = 0  # How many tests pass in the baseline.
    passing_count: Callable[[str, int], int] = lambda path, line: 0  # How many of them run a line.
    imported: Lines = field(default_factory=dict)  # Lines run while the tests were collected.
    observations: Observations = field(default_factory=Observations)
    commands: str = ""  # Those that judge a patch, where they are more than pytest.
    updates: str = ""  # Dependencies whose versions moved lately.
    # For an editable file that holds tests too, the lines of its test code.
    test_lines: Callable[[str], Container[int]] = lambda path: ()

    def is_editable_line(self, path: str, line: int) -> bool:
        return path in self.files and self.editable(path) and line not in self.test_lines(path)
