"""The workflow commands that put a result on a pull request's lines."""

from repairer.record import changes
from repairer.record.changes import ChangedExpectation, EditKind, FailureKind
from repairer.record.events import Result
from repairer.record.evidence import EvidenceKind
from repairer.report.annotations import annotations
from repairer.stops import StopReason


def commands(reason=StopReason.REJECTED, **fields):
    return list(annotations(Result(stop_reason=reason, message="Stopped.", **fields), "lib/"))


def test_each_finding_is_on_its_line_in_the_repository():
    assert commands(
        refusals=("tox.ini:4: deselects tests",),
        test_edits=(
            changes.TestEdit("t.py::a", EditKind.WEAKENED, False, "t.py::a is deleted.", "t.py"),
            changes.TestEdit("t.py::b", EditKind.PROVES, True, "t.py::b is new.", "t.py", 3),
        ),
        failures=(changes.TestFailure("t.py::c", FailureKind.NEW, "assert 0", "t.py", 7),),
        changed_expectations=(ChangedExpectation("t.py::d", "1", "2", "t.py", 9),),
        evidence=(EvidenceKind.DEAD_CODE.evidence("It never runs.", "calc.py", 2),),
    ) == [
        "::error title=repairer,file=lib/tox.ini,line=4::tox.ini:4: deselects tests",
        "::error title=repairer,file=lib/t.py,line=1::t.py::a is deleted.",
        "::error title=repairer,file=lib/t.py,line=7::t.py::c is new, and fails: assert 0",
        "::warning title=repairer,file=lib/calc.py,line=2::It never runs.",
        "::notice title=repairer,file=lib/t.py,line=9::t.py::d expects 1 → 2",
    ]


def test_only_a_failed_run_is_annotated_without_a_finding():
    assert commands(StopReason.BAD_INPUT) == ["::error title=repairer::Stopped."]
    assert commands(StopReason.ACCEPTED) == []


def test_text_from_the_repository_starts_no_command_and_sets_no_property():
    message = "5%0A\n::add-mask::x\r##[error]y"
    failure = changes.TestFailure("t", FailureKind.UNFIXED, message, "a,line=9::\n.py", 2)
    assert commands(failures=(failure,)) == [
        "::error title=repairer,file=lib/a%2Cline=9%3A%3A%0A.py,line=2"
        r"::t still fails: 5%250A ::add-mask::x ##\x5berror]y"
    ]


def test_what_github_would_drop_is_counted():
    shown = commands(refusals=tuple(f"{number}.ini: refused" for number in range(25)))
    assert len(shown) == 10 and shown[-1].endswith("::16 more are in the run's report.")
