"""Code that runs in a test's child process or thread is covered, and is tested as patched."""

import pytest

from repairer.verification.baseline import as_lines
from repairer_sandboxes.messages import Mode
from tests.sandboxes.helpers import open_pool, outcomes, run_patched, run_suite

SHOP = "def price(n):\n    return n * 3\n"
TESTS = """
    import multiprocessing, os, subprocess, sys
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
    import pytest
    from shop import price

    CODE = "import shop; print(shop.price(1))"

    def output(*command, **options):
        return subprocess.check_output(command, text=True, **options).strip()

    def test_interpreter():
        assert output(sys.executable, "-c", CODE) == "2"

    def test_script_through_a_shell():
        assert output("./bin/price", shell=True, executable="/bin/sh") == "2"

    def test_new_environment():
        assert output(sys.executable, "-c", CODE, env={}) == "2"

    def test_own_python_path(monkeypatch):
        monkeypatch.setenv("PYTHONPATH", os.getcwd())
        assert output(sys.executable, "-c", CODE, cwd="/") == "2"

    def test_thread_in_child():
        code = "import shop, threading as t; t.Thread(target=lambda: print(shop.price(1))).start()"
        assert output(sys.executable, "-c", code) == "2"

    @pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
    def test_pool(method):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply(price, [1]) == 2

    class TestShared:
        @pytest.fixture(scope="class", params=[ProcessPoolExecutor, ThreadPoolExecutor])
        def executor(self, request):
            with request.param(1) as executor:
                yield executor

        def test_first(self, executor):
            assert executor.submit(price, 1).result() == 2

        def test_again(self, executor):
            assert executor.submit(price, 1).result() == 2

    def test_children_see_no_difference():
        assert output("/usr/bin/env", env={"A": "1"}) == "A=1"
        code = "import sys; print(sys.own, 'threading' in sys.modules, '-cover' in str(sys.path))"
        assert output(sys.executable, "-c", code, env={"PYTHONPATH": "site"}) == "1 False False"
    """
FILES = {
    "shop.py": SHOP,
    "bin/price": "#!/usr/bin/env python\nimport shop\nprint(shop.price(1))\n",
    "site/sitecustomize.py": "import sys\nsys.own = 1\n",
    "test_shop.py": TESTS,
}


@pytest.fixture(scope="module")
def pool(make_sandbox, quickest_sandbox):
    with open_pool(make_sandbox(quickest_sandbox), FILES, executables=["bin/price"]) as pool:
        yield pool


def test_lines_count_for_the_test_that_ran_them(pool):
    *failing, other = run_suite(pool, coverage="quick").reports
    assert len(failing) == 12
    for report in failing:
        assert report.failure.kind == "AssertionError", report
        assert 2 in as_lines(report.lines).get("shop.py", ()), report.id
    assert other.outcome == "passed", other
    assert "shop.py" not in other.lines


@pytest.mark.parametrize("test", ["test_interpreter", "test_pool[fork]", "test_pool[spawn]"])
def test_each_candidate_runs_in_the_child(test, pool):
    # All of one size, so that bytecode from one could be taken for the next one's.
    for factor, outcome in (("4", "failed"), ("2", "passed"), ("5", "failed")):
        changed = {"shop.py": SHOP.replace("3", factor)}
        run = run_patched(pool, f"test_shop.py::{test}", changed, limit_cpu_time=True, screen=True)
        assert (outcomes(run), run.exit_info.mode) == ({test: outcome}, Mode.COLLECTED_FORK)


@pytest.mark.parametrize("value", ["AT_IMPORT", "shared"])
def test_code_that_a_child_ran_before_the_tests_is_not_swapped(
    value, make_sandbox, quickest_sandbox
):
    tests = f"""
        import subprocess, sys
        import pytest

        def price():
            code = "import shop; print(shop.price(1))"
            return subprocess.check_output([sys.executable, "-c", code])

        AT_IMPORT = {value == "AT_IMPORT"} and price()

        @pytest.fixture(scope="session")
        def shared():
            return {value == "shared"} and price()

        def test_price(shared):
            assert int({value}) == 2
        """
    files, test = {"shop.py": SHOP, "test_shop.py": tests}, "test_shop.py::test_price"
    sharing = {"costly_fixtures": ("shared",), "prepared_tests": (test,)}
    with open_pool(make_sandbox(quickest_sandbox), files, **sharing) as pool:
        run = run_patched(
            pool, test, {"shop.py": SHOP.replace("3", "2")}, limit_cpu_time=True, screen=True
        )
    assert outcomes(run) == {"test_price": "passed"}
    assert "child process" in run.exit_info.declined
