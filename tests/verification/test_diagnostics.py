"""The samples of compilers are what gcc 12, clang 14, go 1.19, tsc 4.8 and javac 17 printed."""

import pytest

from repairer.verification.dependency_updates import find_bumps
from repairer.verification.runners.junit import files_that_now_load, read_reports
from repairer.verification.runners.output import OutputParser
from repairer.workspace.history import RecentChange
from repairer_sandboxes.messages import CommandResult

PATHS = ["src/a.c", "src/A.java", "src/a.ts", "m.go", "pkg/m_test.go", "my app/b.py", "x/a.c"]
PARSER = OutputParser(dict.fromkeys(PATHS, b""))
GCC = """\
src/a.c: In function 'f':
src/a.c:1:29: error: 'y' undeclared (first use in this function)
    1 | int f(void) { int u; return y; }
src/a.c:1:29: note: each undeclared identifier is reported only once
src/a.c:2:19: warning: unused variable 'u' [-Wunused-variable]
make: *** [Makefile:4: a.o] Error 1
"""


@pytest.mark.parametrize(
    ("output", "place", "from_compiler"),
    [
        (GCC, ("src/a.c", 1), True),
        ("\x1b[1msrc/a.c:1:29: \x1b[0merror: use of undeclared identifier", ("src/a.c", 1), True),
        ("src/A.java:2: error: incompatible types: String cannot", ("src/A.java", 2), True),
        ("# m\n./m.go:3:23: undefined: y", ("m.go", 3), True),
        ("src/a.ts(1,7): error TS2322: Type 'string' is not", ("src/a.ts", 1), True),
        ("--- FAIL: TestT (0.00s)\n    m_test.go:7: got 6", ("pkg/m_test.go", 7), False),
        ("\tat shop.A.f(A.java:12)\n\tat java.base/B.g(B.java:3)", ("src/A.java", 12), False),
        ("src/a.ts\n  4:1  error  Unexpected var  no-var", ("src/a.ts", 4), False),
        ("my app/b.py:9: error: Missing return", ("my app/b.py", 9), False),
    ],
)
def test_the_place_is_found(output, place, from_compiler):
    (found,) = PARSER.diagnostics(output)
    assert ((found.path, found.line), found.is_compile_error) == (place, from_compiler)


def test_a_file_outside_the_project_or_with_a_namesake_is_no_place():
    assert PARSER.diagnostics("/usr/src/a.c:1:1: error: a\na.c:2:1: error: b") == []


def cases(*documents):
    ran = CommandResult("run", 1, "", 0.1, results=tuple(text.encode() for text in documents))
    return {report.id: report.outcome for report in read_reports(ran, {}, OutputParser({}))}


def test_junit_cases_are_read_and_a_namesake_cannot_hide_a_failure():
    suite = """<testsuite name="s"><testcase name="a"><error/></testcase><testcase name="a"/>
    <testsuite><testcase classname="k" name="b"><skipped/></testcase></testsuite></testsuite>"""
    assert cases(suite) == {"s::a": "failed", "s::a[2]": "passed", "k::b": "skipped"}
    assert cases("<testsuite", "<html/>", f"<!DOCTYPE a []>{suite}") == {}


def test_a_doctype_in_a_test_s_output_is_only_text():
    page = "<![CDATA[<!DOCTYPE html>]]>"
    case = f"<testcase name='a'><failure/><system-out>{page}</system-out></testcase>"
    assert cases(f"<testsuite name='s'>{case}</testsuite>") == {"s::a": "failed"}


@pytest.mark.parametrize(
    ("path", "text", "old", "new"),
    [
        ("requirements/base.txt", "six==1\nLib[x]==%s  # why\n", "1.0", "2.0"),
        ("pyproject.toml", '[project]\ndependencies = ["lib%s"]', "<2", ">=2,<3"),
        ("uv.lock", '[[package]]\nname = "lib"\nversion = "%s"', "1.0", "2.0"),
        ("web/package.json", '{"dependencies": {"lib": "%s"}}', "^1.0", "^2.0"),
        ("Cargo.toml", '[dependencies]\nlib = {version = "%s"}', "1", "2"),
        ("go.mod", "module m\nrequire (\n\tlib %s\n)", "v1.0.0", "v1.2.0"),
    ],
)
def test_a_bump_is_found(path, text, old, new):
    change = RecentChange("it", {path: (text % old).encode()}, {path: (text % new).encode()})
    assert [(b.name, b.old, b.new, b.paths) for b in find_bumps([change])] == [
        ("lib", old, new, (path,))
    ]


def junit(parser, cases):
    data = f"<testsuite name='s'>{cases}</testsuite>".encode()
    return read_reports(CommandResult("run", 1, "", 0, results=(data,)), {}, parser)


@pytest.mark.parametrize(
    ("unloaded", "is_a_file"),
    [
        ("name='tests.test_a'><error message='collection failure'/>", True),
        ("name='TestMain'><failure/>", True),
        ("classname='m/p' name='[build failed]'><error message='Build error'/>", True),
        ("classname='m/p' name='[setup failed]'><failure message='Failed'/>", True),
        ("classname='m/p' name='Failure'><error message='Runtime error'/>", True),
        ("name='web/a.test.js'><failure/>", True),
        ("name='adds up'><failure/>", False),
    ],
)
def test_a_file_that_did_not_load_passes_once_it_yields_passing_cases(unloaded, is_a_file):
    parser, old = OutputParser({"web/a.test.js": b""}), "<testcase name='old'/>"
    before = {case.id: case for case in junit(parser, f"<testcase {unloaded}</testcase>{old}")}

    def now_loads(new):
        return bool(files_that_now_load(before, junit(parser, old + new), parser))

    assert now_loads("<testcase name='new'/>") == is_a_file
    assert not now_loads("")
    assert not now_loads("<testcase name='new' status='notrun'/>")
    assert not now_loads("<testcase name='a'/><testcase name='b'><failure/></testcase>")
