"""Suspicion from coverage alone."""

from collections import Counter
from math import sqrt

from repairer.locate.evidence import Evidence

Place = tuple[str, int]
"""A path and a line."""

Weights = dict[Place, float]


def ochiai(evidence: Evidence) -> Weights:
    """For each editable line that a failing test ran, how closely running it means failing."""
    covered = [test.lines for test in evidence.failing if test.lines]
    failing_count = Counter(
        (path, line)
        for lines in covered
        for path in lines
        if is_open(evidence, path)
        for line in lines[path]
        if line not in evidence.test_lines(path)
    )
    return {
        place: failed / sqrt(len(covered) * (failed + evidence.passing_count(*place)))
        for place, failed in failing_count.items()
    }


def is_open(evidence: Evidence, path: str) -> bool:
    """Whether the path is a file that a patch may change."""
    return path in evidence.files and evidence.editable(path)
