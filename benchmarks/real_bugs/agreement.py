"""Checks that the fast path drops no candidate that passes in a fresh process.

python -m benchmarks.real_bugs.agreement [PATTERN] [--candidates 2000] [--sandbox NAME]

Each bug gives an equal share. Half of it is the likeliest candidates, among which are most that
pass; the other half is drawn from the next thousand.
"""

import argparse
import math
import random
import sys
import tempfile
from collections import Counter
from itertools import islice

from benchmarks.real_bugs.corpus import load_cases, python_of
from repairer.bench.suite import Case
from repairer.patch.patch import Patch
from repairer.propose.templates.proposer import proposals
from repairer.record.events import ROOT
from repairer.run.run import Run
from repairer.run.setup import prepare_verifier, snapshot_of
from repairer.search.tree import Tree
from repairer.settings.model import Settings
from repairer.verification import comparison
from repairer.verification.execution import TestMode, run_to_end
from repairer.verification.verifier import SandboxVerifier
from repairer_sandboxes.messages import Mode, TestRequest

TEST_SECONDS = 3


def passes_in_search(run: Run, verifier: SandboxVerifier, patch: Patch) -> bool | None:
    """Test the patch as the search does, with a retest. Return None if the guard refuses it."""
    root = run.state.nodes[ROOT].validation
    validation = verifier.validate(patch, root, TestMode.FAIL_FAST, run.cancel)
    if validation.inconclusive:
        validation = verifier.validate(patch, root, TestMode.RETEST_LONG, run.cancel)
    if validation.failed_stage == "guard":
        return None
    return len(validation.fixed) == len(verifier.baseline.targets)


def passes_in_new_process(run: Run, verifier: SandboxVerifier, patch: Patch) -> bool:
    baseline, test_index = verifier.baseline, verifier.baseline.test_index
    tests = baseline.with_prerequisites(baseline.targets)
    request = TestRequest(
        mode=Mode.NEW_PROCESS,
        startup_seconds=20,
        select=tuple(test_index.selector(test, TEST_SECONDS) for test in tests),
        files=test_index.files(tests),
        fail_fast_count=0 if baseline.prerequisites else len(tests),
    )
    outcomes = run_to_end(verifier.suite, request, patch.contents(verifier.snapshot), run.cancel)
    return not comparison.unmet_tests(baseline, outcomes, baseline.targets)


def compare(case: Case, share: int, sandbox: str, runs_dir: str) -> Counter[str]:
    """Test `share` of the case's candidates both ways, and count the agreements."""
    task = case.task
    settings = Settings(
        python=str(python_of(case)), test_args=task.test_args, sandbox=(sandbox,), runs_dir=runs_dir
    )
    run = Run.create("fix", case.tree, settings)
    tally: Counter[str] = Counter()
    try:
        verifier = prepare_verifier(run, snapshot_of(run))
        findings = Tree(run.recorder, verifier).examine(run.state.nodes[ROOT], run.cancel)
        stream = proposals(findings)
        first, rest = list(islice(stream, share // 2)), list(islice(stream, 1000))
        for each in first + random.Random(0).sample(rest, min(share - len(first), len(rest))):
            if (quick := passes_in_search(run, verifier, each.patch)) is None:
                continue
            fresh = passes_in_new_process(run, verifier, each.patch)
            if quick == fresh:
                tally["both pass" if fresh else "both fail"] += 1
            else:
                tally["dropped" if fresh else "let through"] += 1
                print(f"  fresh {fresh}, quick {quick}: {each.location} {each.summary}")
    finally:
        for cleanup in run.cleanups:
            cleanup()
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the ids that match")
    parser.add_argument("--candidates", type=int, default=2000)
    parser.add_argument("--sandbox", default="docker")
    arguments = parser.parse_args()
    cases, total = list(load_cases(arguments.pattern)), Counter[str]()
    with tempfile.TemporaryDirectory() as runs_dir:
        for case in cases:
            tally = compare(
                case, math.ceil(arguments.candidates / len(cases)), arguments.sandbox, runs_dir
            )
            print(f"{case.task.id:<62} {dict(tally)}", flush=True)
            total += tally
    print(f"{total.total()} candidates: {dict(total)}")
    sys.exit(total["dropped"] > 0)


if __name__ == "__main__":
    main()
