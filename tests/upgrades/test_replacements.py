import pytest

from repairer.upgrades import ruff_fixes
from repairer.upgrades.faults import Fault, Kind, find_faults
from repairer.upgrades.installed import Note
from repairer.upgrades.replacements import find_replacement
from repairer_sandboxes.messages import Failure, Frame
from repairer_sandboxes.messages import TestReport as Report
from tests.upgrades.fakes import Environment


@pytest.mark.parametrize(
    ("message", "new", "is_guess"),
    [
        ("`l.old` was removed in 2.0. Use `l.new` instead.", "lib.new", False),
        ("old() is deprecated, use new() instead", "lib.new", False),
        ("The lib.old alias is deprecated, use other.new instead.", "other.new", False),
        ("'lib.old' has moved to 'other'.", "other.old", False),
        ("'old' is deprecated. Import it from other instead.", "other.old", False),
        ("Using 'old' with a list is deprecated. Use 'new' instead", "lib.new", False),
        ("`old` is deprecated. Use `l.new` instead.", "lib.new", False),
        ("`old` is deprecated in favor of :func:`~lib.new`.", "lib.new", False),
        ("`old` was removed. Use `new` with a proper dtype instead.", "lib.new", True),
        ("`old` is deprecated. Use `new(strict=True)` instead.", None, None),
        ("`old` is deprecated. Use `absent` instead.", None, None),
        ("`old` is deprecated. Use other means.", None, None),
        ("old() was removed, use\n  new = Other()", None, None),
        ("old() was removed, use\n  new = New(safe=True)\n  new.run(...)", "lib.New.run", True),
    ],
)
def test_the_replacement_that_a_message_names(message, new, is_guess):
    environment = Environment("lib.new", "lib.New.run", "other", "other.new", "other.old")
    found = find_replacement(Fault(Kind.NAME, "lib.old", message=message), environment)
    assert (found and found.name, found and found.basis.is_guess) == (new, is_guess)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("numpy.product", "numpy.prod"),
        ("numpy.NINF", "-numpy.inf"),
        ("numpy.float", "builtins.float"),
        ("collections.Mapping", "collections.abc.Mapping"),
        ("pipes.quote", "shlex.quote"),
        ("xml.etree.cElementTree", "xml.etree.ElementTree"),
        ("numpy.array", ""),
    ],
)
def test_what_ruff_knows(old, new):
    assert ruff_fixes.ask_about_name(old).replacement == new


def test_an_old_assertion_is_also_known_through_its_class():
    new = "unittest.TestCase.assertTrue"
    found = find_replacement(Fault(Kind.NAME, "unittest.TestCase.assert_"), Environment(new))
    assert (found.name, found.basis.is_guess) == (new, False)


@pytest.mark.parametrize(
    ("note", "parameters", "is_dated", "expected"),
    [
        ("``title`` replaces the ``old_name`` parameter.", ("title",), False, ("title", False)),
        ("`old_name` was renamed to `title`.", ("title",), False, ("title", False)),
        ("`old_name` was renamed `title`.", ("title",), False, ("title", False)),
        ("Removed `old_name`, which was ignored.", ("title",), False, ("", False)),
        ("Removed `old_name`. Use a `Title` instead.", ("title",), True, None),
        ("", ("title", "old_names"), True, ("old_names", True)),
        ("", ("old_name_a", "old_name_b"), True, None),
        ("", ("title",), True, ("", True)),
        ("", ("title",), False, None),
    ],
)
def test_what_becomes_of_a_refused_keyword(note, parameters, is_dated, expected):
    environment = Environment("lib.f", parameters=parameters, notes=[Note("lib.f", "", note)])
    found = find_replacement(Fault(Kind.KEYWORD, "lib.f", "old_name"), environment, is_dated)
    assert (found and (found.name, found.basis.is_guess)) == expected


def test_ruff_knows_the_old_names_of_assertions():
    assert ruff_fixes.ask_about_method("unittest.case.TestCase.assertEquals") == "assertEqual"


@pytest.mark.parametrize(
    ("line", "kind", "message", "expected"),
    [
        ("l.a.b(l.c)", "AttributeError", "module 'lib.a' has no attribute 'b'", "lib.a.b"),
        ("from lib import a, b", "ImportError", "cannot import name 'b' from 'lib'", "lib.b"),
        ("from lib import lib", "ImportError", "cannot import name 'lib' from 'lib'", "lib.lib"),
        ("from lib.a import b", "ModuleNotFoundError", "No module named 'lib.a'", "lib.a"),
        ("l.a.new(l.a.old)", "FutureWarning", "l.a.old is deprecated; use l.a.new", "lib.a.old"),
        ("l.load(x)", "TypeError", "load() missing 1 required argument", "lib.load"),
        ("l.f(a=1)", "TypeError", "'a' is an invalid keyword argument for g()", "lib.f"),
        ("l.f(a=1)", "TypeError", "Unexpected keyword arguments passed to l.g: a", "lib.f"),
        ("l.a(1)", "SyntaxError", "a is deprecated", None),
        ("own.b", "AttributeError", "module 'own' has no attribute 'b'", None),
        ("x.b", "AttributeError", "'NoneType' object has no attribute 'b'", None),
        ("assert l.a", "AssertionError", "a is deprecated", None),
    ],
)
def test_the_name_that_a_failure_is_about(line, kind, message, expected):
    files = {"app.py": f"import own, lib as l\n{line}\n".encode(), "own.py": b""}
    failure = Failure(kind, message, (Frame("app.py", 2, "f"),))
    fault = find_faults([Report("t", "failed", failure=failure)], files).get("t")
    assert (fault and fault.name) == expected


@pytest.mark.parametrize(("refuser", "expected"), [("plugin", []), ("inner", ["lib.use"])])
def test_a_package_that_forwards_a_keyword_to_the_project_is_not_blamed(refuser, expected):
    files = {"app.py": b"import lib\nlib.use(plugin, a=1)\n", "own.py": b"def plugin(): pass\n"}
    message = f"{refuser}() got an unexpected keyword argument 'a'"
    failure = Failure("TypeError", message, (Frame("app.py", 2, "f"),), raised_in="lib")
    faults = find_faults([Report("t", "failed", failure=failure)], files)
    assert [fault.name for fault in faults.values()] == expected


def test_a_name_that_a_dependency_needs_is_not_the_projects_to_replace():
    frames = (Frame("app.py", 1, "<module>"),)
    failure = Failure("ModuleNotFoundError", "No module named 'imp'", frames, raised_in="lib.a")
    fault = find_faults([Report("t", "failed", failure=failure)], {"app.py": b"import lib\n"})["t"]
    assert (fault.name, fault.place) == ("imp", "lib (reached from app.py:1)")


def test_a_fault_is_read_from_the_import_error_that_the_project_replaced_with_its_own():
    message = "No plugin\n(while handling ModuleNotFoundError at old.py:1: No module named 'imp')"
    failure = Failure("ValueError", message, (Frame("app.py", 1, "load", "raise ValueError"),))
    files = {"app.py": b"raise ValueError\n", "old.py": b"import imp\n"}
    fault = find_faults([Report("t", "failed", failure=failure)], files)["t"]
    assert (fault.kind, fault.name, fault.place) == (Kind.NAME, "imp", "old.py:1")


def fault_in(text, kind, message, line=None):
    failure = Failure(kind, message, (Frame("app.py", line, "f", ""),) if line else ())
    return find_faults([Report("t", "failed", failure=failure)], {"app.py": text.encode()})["t"]


def test_a_function_that_refuses_a_keyword_is_found_under_another_name():
    text = "from lib import solve\nself.solver = solve\nself.solver(a, old=1)\n"
    fault = fault_in(text, "TypeError", "solve() got an unexpected keyword argument 'old'", 3)
    assert (fault.name, fault.keyword, fault.callee) == ("lib.solve", "old", "solver")


def test_a_failed_import_is_found_behind_an_error_that_has_no_frames():
    message = "Not collected.\n(while handling ImportError at app.py:1: No module named 'lib')"
    assert fault_in("import lib\n", "CollectError", message).name == "lib"
