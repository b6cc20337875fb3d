"""Code that is hard to parse, to trace or to tell from its tests."""

from tests.run.project import BUGGY, FILES
from tests.support.repos import make_repo


def test_a_suspect_file_that_cannot_be_parsed_is_named(repairer, tmp_path):
    # An import hook gives this project syntax that no Python has.
    hook = (
        "import sys, types\n"
        "calc = sys.modules['calc'] = types.ModuleType('calc')\n"
        "path = __file__.replace('conftest', 'calc')\n"
        "exec(compile(open(path).read().replace('fun ', 'def '), path, 'exec'), vars(calc))\n"
    )
    files = {**FILES, "conftest.py": hook, "calc.py": BUGGY.replace("def ", "fun ")}
    done = repairer.fix(make_repo(tmp_path / "project", files))
    assert sum("calc.py could not be parsed" in text for text in done.result["warnings"]) == 1


def test_files_that_skip_themselves_do_not_stop_a_repair(repairer, tmp_path):
    skipping = {
        "test_optional.py": "import pytest\n\npytest.importorskip('not_installed')\n",
        "test_elsewhere.py": "import unittest\n\nraise unittest.SkipTest('not here')\n",
    }
    done = repairer.fix(make_repo(tmp_path / "project", {**FILES, **skipping}))
    assert done.reason == "accepted"


def test_code_is_repaired_beside_its_own_tests(repairer, tmp_path):
    tests = "\n\nCASES = [18, 19]\n\n\ndef test_adult():\n    assert all(map(adult, CASES))\n"
    tests += "    assert not adult(17)\n"
    files = {
        "calc.py": f"def adult(age):\n    return age > 18\n{tests}",
        "pytest.ini": "[pytest]\npython_files = *.py\n",
    }
    project = make_repo(tmp_path / "project", files)
    done = repairer.fix(project, "--apply")
    assert done.reason == "accepted"
    assert (project / "calc.py").read_text() == f"def adult(age):\n    return age >= 18\n{tests}"
    located = [event for event in done.events() if event["event"] == "located"]
    assert {line for _, line, _ in located[0]["suspects"]} == {1, 2}


def test_a_function_that_is_compiled_at_import_is_repaired(repairer, tmp_path):
    # As with a real compiler, what runs is neither traced nor linked to the function's code.
    compiler = (
        "import types\n\n\ndef jit(function):\n"
        "    code = function.__code__.replace(co_filename='<machine code>')\n"
        "    return types.FunctionType(code, function.__globals__)\n"
    )
    files = {
        "compiler.py": compiler,
        "calc.py": "from compiler import jit\n\n\ndef product(a, b):\n    return a + b\n\n\n"
        "fast = jit(product)\n\n\ndef area(width, height):\n    return fast(width, height)\n",
        "test_calc.py": FILES["test_calc.py"],
    }
    done = repairer.fix(make_repo(tmp_path / "project", files), "--protect", "compiler.py")
    assert b"+    return a * b" in done.patch
