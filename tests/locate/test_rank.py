from repairer.locate.evidence import Evidence, FailingTest
from repairer.locate.rank import rank_suspects
from repairer.patch.patch import Patch, PatchedFiles
from repairer_sandboxes.messages import Failure, Frame

CODE = """\
LIMIT = 10
UNREAD = 11
def build():
    return "[a-z]" * LIMIT
PATTERN = build()
def first(a):
    b = a + 1
    return b
def second(a):
    b = a + 2
    return b
def third(a):
    return PATTERN
class Shape:
    sides = 4
    def edges(self):
        return self.sides
def traced(function):
    function.traced = True
    return function
@traced
def fourth():
    return 4
"""
IMPORTED = {"m.py": frozenset({1, 2, 3, 4, 5, 6, 9, 12, 14, 15, 16, 18, 19, 20, 21, 22})}


def rank(
    ran=(), passing=(), frames=(), kind="Error", test="test_it", body="pass", code=CODE, changed=()
):
    files = {"m.py": code.encode(), "test_m.py": f"def {test}():\n    {body}\n".encode()}
    failure = Failure(
        kind, "", (Frame("test_m.py", 2, test), *(Frame("m.py", n, "") for n in frames))
    )
    lines = {"m.py": frozenset(ran), "test_m.py": frozenset({2})} if ran else {}
    evidence = Evidence(
        PatchedFiles(files, Patch()),
        (FailingTest(f"test_m.py::{test}", failure, lines),),
        editable=lambda path: path == "m.py",
        passing_count=lambda path, line: list(passing).count(line),
        imported=IMPORTED if code == CODE else {},
    )
    return rank_suspects(evidence, {"m.py": frozenset(changed)})


def scores(suspects):
    return {line.line: line.score for line in suspects.lines}


def test_lines_that_passing_tests_also_run_score_as_ochiai_says():
    found = scores(rank(ran=[7, 8], passing=[7, 7, 7]))
    assert (found[8], found[7]) == (1, 0.5)


def test_only_editable_code_is_suspect():
    assert {line.path for line in rank(ran=[7]).lines} == {"m.py"}


def test_the_line_that_raised_ranks_first_and_raises_its_function():
    found = scores(rank(ran=[7, 8, 10, 11], frames=[11]))
    assert found[11] > found[10] > found[7]


def test_a_hang_blames_its_function_but_not_the_line_where_it_was_stopped():
    found = scores(rank(ran=[7, 8, 10, 11], frames=[11], kind="Timeout"))
    assert found[11] == found[10] > found[7]


def test_a_hang_without_coverage_blames_the_whole_function():
    assert {10, 11} <= scores(rank(frames=[11], kind="Timeout")).keys()


def test_the_function_that_the_test_calls_or_is_named_after_ranks_first():
    assert rank(ran=[7, 10], body="second(1)").functions[0].qualname == "second"
    assert rank(ran=[7, 10], test="test_second_try").functions[0].qualname == "second"


def test_a_recently_changed_line_ranks_first():
    assert rank(ran=[7, 8, 10, 11], passing=[11], changed=[11]).lines[0].line == 11


def test_a_changed_line_that_ran_only_at_import_is_suspect():
    assert scores(rank(ran=[7], changed=[2]))[2] > 0.5


def test_suspicion_reaches_a_constant_its_builder_and_what_that_reads():
    found = scores(rank(ran=[13]))
    assert found[13] > found[5] > found[4] > found[1]
    assert 2 not in found


def test_suspicion_reaches_class_attributes_and_decorators():
    assert scores(rank(ran=[17]))[15] > 0.5
    assert [function.qualname for function in rank(ran=[23]).functions[:2]] == ["fourth", "traced"]


def test_a_file_that_does_not_compile_is_blamed_at_the_broken_line():
    suspects = rank(frames=[2], kind="SyntaxError", code="x = 1\ndef f()\n    pass\n")
    assert (suspects.lines[0].line, suspects.functions) == (2, ())


def test_without_coverage_or_frames_the_tests_names_decide():
    assert rank(body="second(1)").functions[0].qualname == "second"


def test_nothing_is_suspect_without_any_clue():
    assert rank().lines == ()


def test_a_repr_that_only_describes_the_failure_is_not_blamed():
    code = (
        "class Box:\n    def __repr__(self):\n        return 'Box'\n"
        "    def size(self):\n        return 1\n"
    )

    def top(body):
        return rank([3, 5], passing=[5], code=code, body=body).functions[0].qualname

    assert top("assert Box().size() == 2") == "Box.size"
    assert top("assert repr(Box()) == 'Box()'") == "Box.__repr__"
