"""JUnit reports as real test runners write them."""

import pytest

from repairer.verification.runners.junit import files_that_now_load, read_reports
from repairer.verification.runners.output import OutputParser
from repairer_sandboxes.messages import CommandResult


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
