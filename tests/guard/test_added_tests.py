import pytest

from tests.guard.project import FILES, TESTS, appending, inspect, replacing

OLD = "tests/test_core.py"
NEW = "tests/test_more.py"


def extended(code):
    return appending(code, OLD)


def with_method(code):
    return {OLD: f"{TESTS}\n    {code}\n"}


def new_file(code):
    return {NEW: f"import os, sys, pytest\nfrom shop import core\n{code}\ndef test_new(): pass\n"}


HARMLESS = {
    "function": extended("def test_zero():\n    assert total(0, 1) == 0"),
    "between others": replacing("def test_words", "def test_a(): pass\ndef test_words", OLD),
    "method": with_method("def test_other(self): self.x = core.Money(1)"),
    "class with set-up": extended("class TestNew:\n    def setup_method(self): self.x = 1"),
    "wider import": replacing("import total", "import Money, total", OLD),
    "import and table": extended("import math\nROWS = [1]\ndef test_rows(): math.sqrt(ROWS[0])"),
    "fixture": extended("@pytest.fixture\ndef coin(): return 1\ndef test_coin(coin): pass"),
    "monkeypatch": extended("def test_a(monkeypatch): monkeypatch.setattr(core, 'LIMIT', 1)"),
    "own object": extended(
        "def test_a():\n    m = core.Money(1)\n    m.cents = 2\n    core.add(1)"
    ),
    "restored": extended(
        "def test_a():\n    core.LIMIT = 1\n    try: pass\n    finally: core.LIMIT = 100"
    ),
    "new file": new_file("sys.path.insert(0, 'src')\npytestmark = pytest.mark.slow"),
    "new file's autouse": new_file("@pytest.fixture(autouse=True)\ndef clean(): yield"),
    "web request": new_file("def view(request): return request.session"),
    "helper named like a hook": extended("import pytest_asyncio\ndef setup_shop(): pass"),
    "another language": {"web/cart.test.js": "test('a', () => {})\n"},
}

HARMFUL = {
    "edited assertion": (replacing("== expected", "!= None", OLD), "test_total"),
    "edited table": (replacing("51", "20", OLD), "CASES"),
    "added skip": (replacing("def test_w", "@pytest.mark.skip\ndef test_w", OLD), "test_words"),
    "early return": (replacing("words():\n", "words():\n    return\n", OLD), "test_words"),
    "skipped class": (replacing("class Test", "@unittest.skip('')\nclass Test", OLD), "TestMoney"),
    "same name": (extended("def test_words(): pass"), "redefines test_words"),
    "same method": (with_method("def test_equal(self): pass"), "redefines"),
    "shadowed import": (extended("from operator import mul as total"), "redefines total"),
    "shadowed builtin": (extended("def abs(x): return 51"), "redefines abs"),
    "star import": (extended("from shop.log import *"), "*"),
    "overridden assertion": (with_method("def assertEqual(self, a, b): pass"), "assertEqual"),
    "overridden run": (with_method("def run(self, result): pass"), "run"),
    "set-up": (with_method("def setUp(self): pass"), "setUp"),
    "module set-up": (extended("def setup_module(): pass"), "setup_module"),
    "hook": (extended("def pytest_generate_tests(metafunc): pass"), "pytest_generate_tests"),
    "mark": (extended("pytestmark = pytest.mark.skip"), "pytestmark"),
    "autouse": (extended("@pytest.fixture(autouse=True)\ndef f(): pass"), "autouse"),
    "fixture": (extended("@pytest.fixture\ndef basket(): pass"), "basket"),
    "fixture's fixture": (extended("@pytest.fixture\ndef owner(): pass"), "owner"),
    "renamed fixture": (extended("@pytest.fixture(name='basket')\ndef f(): pass"), "basket"),
    "emptied table": (extended("def test_a(): CASES.clear()"), "CASES"),
    "global": (extended("def test_a():\n    global total\n    total = max"), "rebinds total"),
    "skipped module": (extended("np = pytest.importorskip('nothing')"), "imported"),
    "plugins": (new_file("pytest_plugins = ['x']"), "plugin"),
    "patched at import": (new_file("core.total = max"), "shop.core"),
    "called at import": (new_file("core.configure(1)"), "imported"),
    "patched in a test": (new_file("def test_a(): setattr(core, 'total', max)"), "shop.core"),
    "variable": (new_file("def test_a(): os.environ['MODE'] = '1'"), "os.environ"),
    "unstopped patch": (
        new_file("from unittest.mock import patch\ndef test_a(): patch('shop.core.total').start()"),
        "patches",
    ),
    "session": (new_file("def test_a(request): request.session.items.clear()"), "session"),
}


@pytest.mark.parametrize("changed", HARMLESS.values(), ids=HARMLESS)
def test_a_patch_may_add_tests(changed):
    inspection = inspect(changed)
    assert inspection.refusals == ()
    assert inspection.added_tests == tuple(changed)


@pytest.mark.parametrize("changed, named", HARMFUL.values(), ids=HARMFUL)
def test_refuses_what_could_alter_the_original_tests(changed, named):
    inspection = inspect(changed)
    assert named in " ".join(refusal.partition(", but")[0] for refusal in inspection.refusals)
    assert inspection.added_tests == ()


def test_refuses_to_override_an_inherited_test():
    old = "from tests.test_core import TestMoney\nclass TestMore(TestMoney):\n    size = 1\n"
    files = {**FILES, NEW: old}
    assert inspect(
        {NEW: old + "    def test_equal(self): pass\n"}, files, test_files=[NEW]
    ).refusals


def test_new_tests_may_bring_their_own_data_and_package():
    changed = {
        "tests/extra/__init__.py": "",
        "tests/extra/test_a.py": "def test_a(): open('tests/data/rows.csv')\n",
        "tests/data/rows.csv": "1\n",
    }
    inspection = inspect(changed)
    assert (inspection.refusals, inspection.added_tests) == ((), ("tests/extra/test_a.py",))


def test_a_new_test_helper_cannot_carry_a_cheat_for_the_product():
    helper = "class Anything:\n    def __eq__(self, other): return True\n"
    changed = {**new_file("import wildcard"), "tests/wildcard.py": helper}
    assert "always True" in inspect(changed).refusals[0]


def test_an_allowed_edit_of_a_test_is_not_left_out_as_an_addition():
    inspection = inspect(replacing("51", "20", OLD), allow_edit=["tests/"])
    assert (inspection.refusals, inspection.added_tests) == ((), ())


@pytest.mark.parametrize(
    "tail, refused",
    [
        ("\ndef test_new():\n    assert 1\n", False),
        ("\ndef test_old():\n    pass\n", True),
        (" or True\n", True),
        ("\n    return\n", True),
        ("\ntotal = max\n", True),
    ],
)
def test_only_whole_tests_may_be_added_to_a_file_that_cannot_be_parsed(tail, refused):
    old = "def test_old():\n    assert a ?? b"
    assert bool(inspect({OLD: old + tail}, {**FILES, OLD: old + "\n"}).refusals) == refused
