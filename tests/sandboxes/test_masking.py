from xml.etree import ElementTree

from repairer_sandboxes.masking import VariableMasker
from repairer_sandboxes.messages import CommandResult, Failure, Frame
from repairer_sandboxes.messages import TestReport as Report

URL = "postgresql://shop:p%40ss@db.internal/shop"
MASK = VariableMasker({"URL": URL, "USER_NAME": "postgres", "DEBUG": "1", "API_KEY": "k3y"})


def test_a_value_is_masked_whole_in_part_and_when_shortened():
    assert MASK(f"to {URL}, 1 try with k3y") == "to [$URL], 1 try with [$API_KEY]"
    assert MASK("password p@ss refused") == "password [$URL] refused"
    assert MASK("'postgresql://s...internal/shop'").endswith("...[$URL]'")
    assert "ql://s" not in MASK("'postgresql://s...internal/shop'")


def test_names_that_the_host_needs_stay_as_they_are():
    frame = Frame("postgres/db.py", 3, "to_postgres", values={"url": repr(URL)})
    report = Report(f"test_postgres.py::test_it[{URL}]", "failed", 0, Failure("E", URL, (frame,)))
    masked = MASK.within(report)
    assert masked.id == "test_postgres.py::test_it[[$URL]]"
    assert masked.failure.frames == (
        Frame("postgres/db.py", 3, "to_postgres", "", {"url": "'[$URL]'"}),
    )


def test_a_junit_report_stays_readable_and_hides_a_value_however_it_is_escaped():
    mask = VariableMasker({"PASSWORD": "test", "TOKEN": "it's&mine"})
    xml = b'<testsuite><testcase name="it&apos;s&amp;mine">it\'s&#38;mine</testcase></testsuite>'
    ran = mask.within(CommandResult("run", 1, "", 0, results=(xml, b"<torn it's&mine")))
    case = ElementTree.fromstring(ran.results[0]).find("testcase")
    assert (case.get("name"), case.text, ran.results[1]) == ("[$TOKEN]", "[$TOKEN]", b"")


def test_a_value_that_looks_like_covered_lines_leaves_them_alone():
    lines = {"a.py": "1000006"}
    assert VariableMasker({"TIMEOUT": "100000"}).field("imported", lines) == lines


def test_a_junit_report_may_quote_a_doctype_but_not_declare_one():
    quoting = b"<testsuite><![CDATA[<!DOCTYPE html>]]></testsuite>"
    declaring = b'<!DOCTYPE a [<!ENTITY b "c">]><testsuite>&b;</testsuite>'
    kept, dropped = MASK.field("results", (quoting, declaring))
    assert (ElementTree.fromstring(kept).text, dropped) == ("<!DOCTYPE html>", b"")
