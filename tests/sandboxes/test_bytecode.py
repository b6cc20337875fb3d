"""The baseline's bytecode spares later processes the compiling, and changes no result."""

import marshal

import pytest

from tests.sandboxes.helpers import open_pool, outcomes, run_suite

FILES = {
    "shop.py": "def price():\n    return 1\n",
    "warns.py": "SAME = 1 is 1\n",
    "test_shop.py": """
        import importlib
        import warns
        from shop import price

        def test_price():
            assert price() == 2

        def test_generated_module():
            open("generated.py", "w").write("VALUE = 1")
            importlib.invalidate_caches()
            assert importlib.import_module("generated").VALUE == 1
        """,
}
PRICE = "test_price"


@pytest.fixture(scope="module")
def sandbox(make_sandbox, quickest_sandbox):
    return make_sandbox(quickest_sandbox)


@pytest.fixture(scope="module")
def bytecode(sandbox):
    with open_pool(sandbox, FILES) as pool:
        return run_suite(pool, report_bytecode=True).bytecode


def keys_by_name(bytecode):
    return {marshal.loads(data).co_filename.split("/")[-1]: key for key, data in bytecode.items()}


def test_a_file_that_warns_or_that_a_test_wrote_is_not_kept(bytecode):
    names = keys_by_name(bytecode).keys()
    assert {"shop.py", "test_shop.py"} <= names
    assert not {"warns.py", "generated.py"} & names


def test_a_new_sandbox_compiles_nothing_again_and_still_explains_assertions(sandbox, bytecode):
    with open_pool(sandbox, FILES, bytecode=bytecode) as pool:
        response = run_suite(pool, report_bytecode=True)
    assert response.bytecode == dict.fromkeys(bytecode, b"")
    assert response.reports[0].failure.compared == ("1", "==", "2")


def test_a_patched_file_is_compiled_anew(sandbox, bytecode):
    with open_pool(sandbox, FILES, bytecode=bytecode) as pool:
        fixed = run_suite(pool, {"shop.py": b"def price():\n    return 2\n"})
        assert outcomes(fixed)[PRICE] == "passed"
        assert not fixed.bytecode
        assert outcomes(run_suite(pool))[PRICE] == "failed"
