"""Swapping code must agree with importing the patched file, and be declined where it would not."""

import pytest

from repairer_sandboxes.messages import Mode
from tests.sandboxes.helpers import encoded, open_pool, outcomes, run_patched

SOURCE = """
    import functools

    def plain(x):
        return x + 1

    def logged(function):
        @functools.wraps(function)
        def wrapper(x):
            return function(x) + 10
        return wrapper

    @logged
    def decorated(x):
        return x + 2

    def at_import(x):
        if x > 100:
            return x + 3
        return x + 4

    TABLE = at_import(0)

    def defaults(x, step=5):
        "Steps."
        return x + step

    class Base:
        def size(self):
            return 6

    class Child(Base):
        __hidden = 7

        @property
        def area(self):
            return super().size() + self.__hidden + 8

    def closure(x):
        scale, shift = 2, 9
        return lambda: x * scale

    MADE = closure(1)
    """
TESTS = """
    import subprocess, sys, warnings
    import pytest
    import code_under_test as c

    def test_plain(): assert c.plain(0) == 0
    def test_wrapper(): assert c.decorated(0) == 2
    def test_decorated(): assert c.decorated(0) == 10
    def test_unreached(): assert c.at_import(200) == 200
    def test_table(): assert c.TABLE == 0
    def test_default(): assert c.defaults(0) == 0
    def test_doc(): assert c.defaults.__doc__ == "Moves."
    def test_method(): assert c.Child().area == 13
    def test_closure(): assert c.MADE() == 9
    def test_lazy():
        import lazy
        assert lazy.value() == 0
    def test_subprocess():
        code = "import code_under_test as c; print(c.plain(0))"
        assert subprocess.check_output([sys.executable, "-c", code]) == b"0\\n"
    def test_asks_for_the_log(request):
        assert request.getfixturevalue("caplog").text == "" and c.plain(0) == 0
    def test_warning_is_an_error():
        with pytest.raises(UserWarning):
            warnings.warn("x")
        assert c.plain(0) == 0
    """
FILES = {
    "code_under_test.py": SOURCE,
    "lazy.py": "\n\n# Imported late.\n\ndef value():\n    return 1\n",
    "test_it.py": TESTS,
    "pytest.ini": "[pytest]\nfilterwarnings = error\n",
}


@pytest.fixture(scope="module")
def pool(make_sandbox):
    with open_pool(make_sandbox("process"), FILES) as pool:
        yield pool


@pytest.mark.parametrize(
    ("test", "old", "new", "mode"),
    [
        ("plain", "x + 1", "x", Mode.COLLECTED_FORK),
        ("wrapper", "function(x) + 10", "function(x)", Mode.COLLECTED_FORK),
        ("decorated", "x + 2", "x", Mode.COLLECTED_FORK),
        ("unreached", "x + 3", "x", Mode.COLLECTED_FORK),
        ("method", "hidden + 8", "hidden", Mode.COLLECTED_FORK),
        ("lazy", "return 1", "return 0", Mode.COLLECTED_FORK),
        ("subprocess", "x + 1", "x", Mode.COLLECTED_FORK),
        ("warning_is_an_error", "x + 1", "x", Mode.COLLECTED_FORK),
        ("asks_for_the_log", "x + 1", "x", Mode.UNCOLLECTED_FORK),
        ("table", "x + 4", "x", Mode.UNCOLLECTED_FORK),
        (
            "table",
            "x > 100:\n            return x + 3",
            "x < 100:\n            return x",
            Mode.UNCOLLECTED_FORK,
        ),
        ("default", "step=5", "step=0", Mode.UNCOLLECTED_FORK),
        ("doc", "Steps.", "Moves.", Mode.UNCOLLECTED_FORK),
        ("wrapper", "    @logged\n", "", Mode.UNCOLLECTED_FORK),
        ("closure", "x * scale", "x * shift", Mode.UNCOLLECTED_FORK),
    ],
)
def test_a_fix_passes_in_the_fastest_sound_mode(pool, test, old, new, mode):
    path = "lazy.py" if test == "lazy" else "code_under_test.py"
    changed = {path: FILES[path].replace(old, new, 1)}
    run = run_patched(pool, f"test_it.py::test_{test}", changed, limit_cpu_time=True, screen=True)
    assert (outcomes(run), run.exit_info.mode) == ({f"test_{test}": "passed"}, mode)


def test_a_directly_called_test_reports_its_failure(pool):
    changed = {"code_under_test.py": SOURCE.replace("x + 1", "x + 100", 1)}
    run = run_patched(pool, "test_it.py::test_plain", changed, limit_cpu_time=True, screen=True)
    failure = run.reports[0].failure
    assert (run.exit_info.mode, failure.kind) == (Mode.COLLECTED_FORK, "AssertionError")
    assert "100 == 0" in failure.message


def test_code_that_only_the_compiler_rejects_runs_no_test(pool):
    changed = {"code_under_test.py": SOURCE.replace("return x + 1", "break", 1)}
    run = run_patched(pool, "test_it.py::test_plain", changed)
    assert (run.reports, run.not_compiling.kind) == ([], "SyntaxError")
    assert (
        run.not_compiling.frames[0].line
        == encoded(changed)["code_under_test.py"].split(b"\n").index(b"    break") + 1
    )


def test_a_suite_that_starts_a_thread_is_not_forked_after_collection(make_sandbox):
    starter = (
        "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()"
    )
    with open_pool(make_sandbox("process"), FILES | {"conftest.py": starter}) as pool:
        changed = {"code_under_test.py": SOURCE.replace("x + 1", "x", 1)}
        run = run_patched(pool, "test_it.py::test_plain", changed)
    assert (outcomes(run), run.exit_info.mode) == ({"test_plain": "passed"}, Mode.UNCOLLECTED_FORK)


@pytest.fixture
def imported_by_pytest(lean_python):
    installed = next(lean_python.parents[1].glob("lib/*/site-packages/iniconfig"))
    files = {f"iniconfig/{file.name}": file.read_text() for file in installed.glob("*.py")}
    files["iniconfig/__init__.py"] += "\nfrom . import extra\n"
    files["iniconfig/extra.py"] = "FIXED = False\ndef is_fixed():\n    return FIXED\n"
    return files | {
        "test_it.py": "from iniconfig import extra\ndef test_it(): assert extra.is_fixed()"
    }


@pytest.mark.parametrize(
    ("old", "new", "mode"),
    [("False", "True", Mode.NEW_PROCESS), ("return", "return not", Mode.COLLECTED_FORK)],
)
def test_a_patch_reaches_a_project_that_pytest_itself_imports(
    make_sandbox, imported_by_pytest, old, new, mode
):
    changed = {"iniconfig/extra.py": imported_by_pytest["iniconfig/extra.py"].replace(old, new)}
    with open_pool(make_sandbox("process"), imported_by_pytest) as pool:
        run = run_patched(pool, "test_it.py::test_it", changed)
    assert (outcomes(run), run.exit_info.mode) == ({"test_it": "passed"}, mode)
