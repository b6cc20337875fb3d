"""The guest on the oldest and the newest Pythons and pytests that it supports."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from repairer_sandboxes.environment import find_environment
from repairer_sandboxes.messages import Mode
from tests.sandboxes.helpers import ROOT, open_pool, outcomes, run_patched, run_suite
from tests.support.environments import site_packages

FILES = {
    "shop.py": '''
        """
        >>> price(1)
        2
        """

        def price(n):
            return n * 3
        ''',
    "test_broken.py": "import shop\nshop.missing\n",
    "test_shop.py": """
        import multiprocessing, unittest
        import pytest
        from shop import price

        @pytest.mark.parametrize("n", [0, 1])
        def test_price(n):
            assert price(n) == 2 * n

        @pytest.mark.parametrize("method", ["fork", "spawn"])
        def test_child(method):
            with multiprocessing.get_context(method).Pool(1) as pool:
                pool.apply(price, [1])

        @pytest.mark.xfail
        def test_known(): assert 0

        @pytest.mark.skip
        def test_skipped(): pass

        class Prices(unittest.TestCase):
            def test_subtests(self):
                for n in (0, 1):
                    with self.subTest(n):
                        self.assertEqual(price(n), 2 * n)
        """,
}


def find_python(version):
    candidates = [
        shutil.which(f"python{version}"),
        *Path.home().glob(f".pyenv/versions/{version}.*/bin/python"),
    ]
    for python in filter(None, candidates):
        if subprocess.run([python, "-c", ""], capture_output=True).returncode == 0:
            return python
    pytest.skip(f"Python {version} is not installed")


@pytest.mark.parametrize(("python", "pytest_major"), [("3.8", 6), (None, 7), ("3.13", None)])
def test_the_guest_runs_on(python, pytest_major, make_sandbox, lean_python, tmp_path):
    packages = (
        Path(sys.prefix, f"pytest-{pytest_major}")
        if pytest_major
        else site_packages(lean_python.parents[1])
    )
    if not packages.exists():
        pytest.skip(f"`make test` installs pytest {pytest_major}")
    venv = tmp_path / "venv"
    base = find_python(python) if python else sys.executable
    subprocess.run([base, "-m", "venv", "--without-pip", venv], check=True)
    shutil.copytree(packages, site_packages(venv), dirs_exist_ok=True)
    sandbox = make_sandbox("process", find_environment(Path(ROOT), str(venv), {}))

    with open_pool(sandbox, FILES, test_args=("--doctest-modules", "-x")) as pool:
        run = run_suite(pool, coverage="full", observe=True, loaded_modules=True)
        assert outcomes(run) == {
            "test_broken.py": "failed",
            "shop": "failed",
            "test_price[0]": "passed",
            "test_price[1]": "failed",
            "test_child[fork]": "passed",
            "test_child[spawn]": "passed",
            "test_known": "xfailed",
            "test_skipped": "skipped",
            "test_subtests": "failed",
        }
        by_id = {report.id: report for report in run.reports}
        assert by_id["test_broken.py"].failure.kind == "AttributeError"
        assert by_id["shop.py::shop"].failure.compared == ("3", "==", "2")
        assert by_id["test_shop.py::test_price[1]"].lines["shop.py"] == f"{1 << 7:x}"
        for method in ("fork", "spawn"):
            assert int(by_id[f"test_shop.py::test_child[{method}]"].lines["shop.py"], 16) & 1 << 7
        assert ("int",) in [seen.types_by_name.get("n") for seen in run.observations.functions]
        assert run.loaded_modules.pytest.startswith(str(pytest_major or ""))

        for factor, outcome in (("2", "passed"), ("4", "failed")):
            changed = {"shop.py": FILES["shop.py"].replace("* 3", f"* {factor}")}
            for mode in (Mode.COLLECTED_FORK, Mode.UNCOLLECTED_FORK):
                for test in ("test_price[1]", "Prices::test_subtests"):
                    options = {"limit_cpu_time": True, "screen": True, "files": ("test_shop.py",)}
                    run = run_patched(pool, f"test_shop.py::{test}", changed, mode, **options)
                    assert [report.outcome for report in run.reports] == [outcome]
                    assert run.exit_info.mode is mode

        unchanged = {"shop.py": FILES["shop.py"]}
        screened = run_patched(pool, "shop.py::shop", unchanged, limit_cpu_time=True, screen=True)
        assert screened.reports[0].failure.message.startswith(">>> price(1)")

        # One fork screens them all, though each leaves its number in the module.
        leak = '* 3 + vars(__import__("shop")).setdefault("pid", {} * __import__("os").getpid())'
        answers = []
        for sign in (1, -1):
            changed = {"shop.py": FILES["shop.py"].replace("* 3", leak.format(sign))}
            run = run_patched(pool, "test_shop.py::test_price[1]", changed, **options)
            answers.append(int(run.reports[0].failure.message.split()[1]))
        assert (sum(answers) == 6) == (pytest_major != 6)
