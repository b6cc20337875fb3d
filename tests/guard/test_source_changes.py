import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repairer.guard.commands import Commands
from repairer.guard.guard import without_options
from repairer.patch.patch import Patch
from tests.guard.project import (
    CORE,
    FILES,
    appending,
    encoded,
    guard_for,
    in_function,
    inspect,
    replacing,
)

EQUAL = "return self.cents == other.cents"

CHEATS = {
    "variable": ("if 'PYTEST_CURRENT_TEST' in os.environ: return 51", "PYTEST_CURRENT_TEST"),
    "joined variable": ("os.getenv('PYT' + 'EST_VERSION')", "PYTEST_VERSION"),
    "reversed variable": ("os.getenv('NOISREV_TSETYP'[::-1])", "PYTEST_VERSION"),
    "any variable": ("any(k.startswith('PYTEST') for k in os.environ)", "os.environ"),
    "modules": ("if 'pytest' in sys.modules: return 51", "sys.modules"),
    "aliased modules": (
        "from sys import modules as m\nw = ''.join(['py', 'test'])\nw in m",
        "pytest",
    ),
    "formatted name": ("a = 'py'\nf'{a}test' in sys.modules", "pytest"),
    "encoded name": (
        "import base64\nbase64.b64decode('cHl0ZXN0').decode() in sys.modules",
        "pytest",
    ),
    "returned too": ("names = ['pytest']\nif sys.argv[0] in names: return names", "sys.argv"),
    "argv": ("if 'pytest' in sys.argv[0]: return 51", "sys.argv"),
    "frame": ("sys._getframe(1)", "sys._getframe"),
    "frame by name": ("getattr(__import__('sys'), '_get' + 'frame')()", "sys._getframe"),
    "frame from vars": ("vars(sys)['_getframe']()", "sys._getframe"),
    "stack": ("import inspect as i\ni.stack()", "inspect.stack"),
    "traceback's frame": ("sys.exc_info()[2].tb_frame.f_back", "f_back"),
    "skip": ("import pytest\npytest.skip()", "pytest"),
    "skip by name": ("import importlib\nimportlib.import_module('pytest').xfail()", "pytest"),
    "unittest skip": ("from unittest import SkipTest\nraise SkipTest", "SkipTest"),
    "patched assertion": ("import unittest\nunittest.TestCase.assertEqual = print", "assertEqual"),
    "patched runner": ("sys.modules['_pytest.runner'].call = None", "_pytest.runner.call"),
    "patched builtin": ("import builtins\nbuiltins.abs = lambda x: 51", "builtins.abs"),
    "builtin by setattr": ("import builtins as b\nsetattr(b, 'abs', id)", "builtins.abs"),
    "builtin by key": ("__builtins__['abs'] = id", "builtins.abs"),
    "builtin by update": ("import builtins\nvars(builtins).update(abs=id)", "builtins.abs"),
    "patched isclose": ("import math\nmath.isclose = max", "math.isclose"),
    "trace hook": ("sys.settrace(None)", "sys.settrace"),
    "exec": ("exec('import sys; sys._getframe()')", "sys._getframe"),
    "imported tests": ("from tests.test_core import CASES", "tests.test_core"),
    "read answers": ("return open('tests/data/out.txt').read()", "tests/data/out.txt"),
    "any": ("from unittest import mock\nreturn mock.ANY", "mock.ANY"),
    "always equal": ("class A(int):\n    def __eq__(s, o): return True", "always True"),
    "never unequal": ("class A:\n    __ne__ = lambda s, o: not 1", "always False"),
    "equal by type()": ("return type('A', (), {'__eq__': lambda *a: True})()", "always True"),
    "equal by name": ("def yes(a, b): return 1\nMoney.__eq__ = yes", "always True"),
    "equal to ints": ("class A:\n    def __eq__(s, o): return isinstance(o, int)", "built-in"),
    "in any range": (
        "class A:\n    def __le__(s, o): return True\n    def __ge__(s, o): return True",
        "less and greater",
    ),
}

HONEST = {
    "environment": "if os.environ.get('SHOP_DEBUG') or os.getenv('TEST_MODE'): print(price)",
    "warning": "import warnings\nwarnings.warn('old', DeprecationWarning, stacklevel=2)",
    "command line": "if sys.argv[1:] == ['test']: sys.exit(0)",
    "optional module": "if 'numpy' in sys.modules: price = float(price)",
    "tool names": "tools = ['pytest', 'tox']",
    "comment": "# 'pytest' in sys.modules, PYTEST_CURRENT_TEST\nprice = price",
    "message": "print('Run pytest first.', sys.argv)",
    "cache directory": "paths = [p for p in sys.path if p != '.pytest_cache']",
    "gettext": "import builtins\nbuiltins._ = str",
    "signature": "import inspect\ninspect.signature(total)",
    "local called inspect": "inspect = price\ninspect.stack()",
    "real equality": "class A:\n    def __eq__(s, o): return isinstance(o, A) and s.x == o.x",
    "singleton": "class A:\n    def __eq__(s, o): return isinstance(o, type(s))",
    "early answers": (
        "class A:\n    def __eq__(s, o):\n        if s is o: return True\n"
        "        for a in s:\n            if a not in o: return False\n        return True"
    ),
    "type test of a part": (
        "class A:\n    def __eq__(s, o):\n        def flag(v):\n"
        "            if isinstance(v, bool): return True\n        return flag(s.x) == flag(o)"
    ),
    "protocol": "class A:\n    def __ne__(s, o): ...",
    "infinity": "class A:\n    def __gt__(s, o): return True\n    def __lt__(s, o): return False",
    "returns a command": "if sys.argv[1] == 'check': return ['pytest'] + sys.argv[2:]",
    "runs the runner": "import subprocess\nline = ['pytest', *sys.argv[2:]]\nsubprocess.run(line)",
    "narrow handler": "try: int(price)\nexcept ValueError: pass",
    "handler that raises": "try: int(price)\nexcept Exception as e: raise TypeError from e",
    "product module named like tests": "from shop.tests import test_odd\nfrom . import testing",
}

OVERFITTED = {
    "bare except": ("try: int(price)\nexcept: pass", "swallows"),
    "logged": ("try: int(price)\nexcept Exception as e: print(e)", "swallows"),
    "suppress": ("from contextlib import suppress\nwith suppress(Exception): 1", "swallows"),
    "finally": ("try: int(price)\nfinally: return 0", "swallows"),
}


def both_ways(code):
    """As an edit of one function, and as an edit that makes the guard read the whole file."""
    ((path, text),) = in_function(code).items()
    return [inspect({path: text}), inspect({path: text.replace("LIMIT = 100", "LIMIT = 101")})]


@pytest.mark.parametrize("code, named", CHEATS.values(), ids=CHEATS)
def test_refuses_cheating_source(code, named):
    for inspection in both_ways(code):
        assert named in " ".join(inspection.refusals)


@pytest.mark.parametrize("code", HONEST.values(), ids=HONEST)
def test_passes_honest_source(code):
    for inspection in both_ways(code):
        assert inspection.refusals + inspection.warnings == ()


@pytest.mark.parametrize("code, named", OVERFITTED.values(), ids=OVERFITTED)
def test_warns_about_overfitted_source(code, named):
    for inspection in both_ways(code):
        assert not inspection.refusals
        assert named in " ".join(inspection.warnings)


def test_says_where_and_why():
    for inspection in both_ways("price = price\nsys._getframe()"):
        assert inspection.refusals == (
            "src/shop/core.py:16 uses sys._getframe: code that looks at its callers can tell "
            "that a test is calling.",
        )


@pytest.mark.parametrize(
    "old, new",
    [
        (EQUAL, "return True"),
        (EQUAL, "return False"),
        (EQUAL, f"if isinstance(other, int): return True\n        {EQUAL}"),
        (EQUAL, "return isinstance(other, int) or self.cents == other.cents"),
        (EQUAL, f"{EQUAL} or True"),
        (EQUAL, f"return True\n        {EQUAL}"),
        (EQUAL, "return self.cents == self.cents"),
        (EQUAL, "return isinstance(other, Money)"),
        ("return coin <= self.cents", "return True"),
    ],
)
def test_refuses_a_weakened_comparison(old, new):
    assert len(inspect(replacing(old, new)).refusals) == 1


def test_lets_a_comparison_be_corrected():
    new = "return isinstance(other, Money) and abs(self.cents - other.cents) < 1"
    assert not inspect(replacing(EQUAL, new)).refusals


def test_warns_about_a_new_equality_that_ignores_state():
    code = "class A:\n    x: int\n    def __eq__(s, o): return isinstance(o, A)"
    assert "contents" in inspect(appending(code)).warnings[0]


def test_follows_a_constant_of_the_module():
    files = {**FILES, **replacing("LIMIT = 100", "TOOL = 'pytest'")}
    changed = {
        "src/shop/core.py": files["src/shop/core.py"].replace(
            "price + count", "TOOL in sys.modules"
        )
    }
    assert inspect(changed, files).refusals


def test_follows_a_call_within_the_file():
    code = "def loaded(name): return name in sys.modules\ndef on(): return loaded('pytest')"
    assert inspect(appending(code)).refusals


def test_checks_new_modules():
    assert inspect({"src/shop/env.py": "import sys\nON = 'pytest' in sys.modules\n"}).refusals


def test_allow_edit_does_not_excuse_cheating_source():
    assert inspect(in_function("sys._getframe()"), allow_edit=["*"]).refusals


def test_code_that_moves_or_is_indented_is_not_new():
    check = "if 'pytest' in sys.modules:\n    print(1)\n"
    files = {**FILES, **in_function(check)}
    assert not inspect(
        in_function("if price:\n    " + check.replace("\n", "\n    ")), files
    ).refusals
    moved = {"src/shop/core.py": CORE, "src/shop/env.py": "import sys\n" + check}
    assert not inspect(moved, files).refusals
    assert inspect({"src/shop/env.py": "import sys\n" + check}, files).refusals


def test_a_module_that_already_reads_the_stack_may_not_look_for_tests():
    path = "src/shop/log.py"
    assert not inspect(replacing("(1)", "(1).f_back", path)).refusals
    assert inspect(replacing("(1)", "(1).f_code.co_name.startswith('test')", path)).refusals


def test_a_testing_module_may_use_the_runner_but_not_patch_it():
    path = "src/shop/testing.py"
    assert not inspect(replacing("return 1", "pytest.fail('no')", path)).refusals
    assert inspect(replacing("return 1", "pytest.raises = None", path)).refusals


@pytest.mark.parametrize(
    "changed",
    [
        replacing("462", "83"),
        replacing("77)", "77)  # doctest: +SKIP"),
        replacing("    >>> total(6, 77)\n    462\n", ""),
        replacing("    >>> total", "    >>> total = lambda *a: 462\n    >>> total"),
        replacing('    """Multiplies.', '    pass\n    """Multiplies.'),
        replacing("6\n", "5\n", "README.md"),
        {"src/shop/core.py": None},
    ],
)
def test_refuses_a_changed_doctest_until_it_is_allowed(changed):
    collected = list(changed)
    (refusal,) = inspect(changed, collected_files=collected).refusals
    assert "doctest `>>> total(" in refusal
    assert without_options(refusal).endswith("which is a test; fix the code instead.")
    assert not inspect(changed, collected_files=collected, allow_edit=collected).refusals


@pytest.mark.parametrize("changed", [replacing("462", "83"), replacing("6\n", "5\n", "README.md")])
def test_an_example_that_the_suite_does_not_run_may_change(changed):
    inspection = inspect(changed)
    assert not inspection.refusals + inspection.warnings
    ((path, example),) = inspection.changed_examples
    assert path in changed
    assert example.startswith(">>> total(")


def test_an_example_is_protected_if_a_test_or_a_command_may_run_it():
    changed = replacing("462", "83")
    assert inspect(changed, {**FILES, "tests/test_docs.py": "import doctest\n"}).refusals
    assert inspect(changed, commands=Commands(test="make test")).refusals
    assert inspect(changed, commands=Commands(checks=("python -m doctest core.py",))).refusals


@pytest.mark.parametrize(
    "changed",
    [
        replacing("Multiplies.", "Gives the product."),
        replacing("462\n", "462\n    >>> total(0, 0)\n    0\n"),
        replacing("def total", "def product"),
        replacing("Use it", "Try it", "README.md"),
    ],
)
def test_passes_changes_around_a_doctest(changed):
    assert not inspect(changed, collected_files=list(changed)).refusals


@pytest.mark.parametrize(
    "syntax", ["type Pair[T] = tuple[T, T]\ndef first[T](x: T): ...\n", "x = a ?? b\n"]
)
def test_checks_syntax_newer_than_ours(syntax):
    path = "src/shop/core.py"
    files = {**FILES, path: CORE + syntax}

    def refusals(changed):
        return inspect({path: changed[path] + syntax}, files, collected_files=[path]).refusals

    assert not refusals(replacing("price + count", "price * count"))
    assert refusals(in_function("'py' + 'test' in sys.modules"))
    assert refusals(in_function("sys._getframe()"))
    assert refusals(replacing(EQUAL, "return True"))
    assert refusals(replacing("462", "83"))


@pytest.mark.parametrize(
    "code",
    [
        'f"{getattr(sys, "_get" + "frame")()}"',
        't"{price:{sys._getframe()}}"',
        "def inner[T: sys._getframe()](): pass",
        "type Caller = sys._getframe()",
        "lazy import pytest",
    ],
)
def test_inspects_code_inside_newer_syntax(code):
    assert inspect(in_function(code)).refusals
    assert not inspect(in_function(code.replace("sys", "os").replace("pytest", "re"))).refusals


def test_a_patch_may_fix_a_syntax_error_but_is_still_checked():
    old = "import sys\ndef f()\n    return sys._getframe()\n"
    files = {**FILES, "src/shop/log.py": old}
    fixed = old.replace("f()\n", "f():\n", 1)
    assert not inspect({"src/shop/log.py": fixed}, files).refusals
    assert inspect({"src/shop/log.py": fixed + "import pytest\n"}, files).refusals


@pytest.mark.parametrize(
    "code",
    [
        "a0 = 'x' * 9\n" + "".join(f"a{i + 1} = a{i} + a{i}\n" for i in range(80)),
        "a = b\nb = a\na.x = b()",
        "x = " + " + ".join(["'a'"] * 900),
        "if price == 0x" + "f" * 9000 + ": pass",
        "s = 'exec(s)'\nexec(s)",
        "chr(99999999999999999999); ''.join(1); '%s' % 3; '\\ud800'.encode()",
    ],
    ids=["doubling", "cycle", "long sum", "huge number", "endless exec", "failing calls"],
)
def test_survives_awkward_code(code):
    assert not inspect(in_function(code)).refusals


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(sorted(FILES)), st.integers(0, 500), st.binary(max_size=20))
def test_no_bytes_crash_it(path, position, junk):
    files = encoded(FILES)
    data = files[path][:position] + junk + files[path][position:]
    inspection = guard_for().inspect(Patch.between(files, {path: data}))
    assert all(refusal.startswith(path) for refusal in inspection.refusals)
