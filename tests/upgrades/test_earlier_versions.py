"""Whole runs against an index of dated releases, with the newest ones installed."""

import os
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import pytest

from repairer.record.log import load_state
from tests.support.environments import PYTEST, make_venv, site_packages
from tests.support.package_index import PackageIndex, wheel
from tests.support.repos import commit, git, make_repo, write_files

FIRST = """\
__version__ = corners = 1
def surface(a, b): return a * b
def label(): return 'box'
def sides(): return 4
"""
WARNING = (
    FIRST
    + """\
import warnings
def area(a, b): return a * b
def surface(a, b):
    warnings.warn("`surface` is deprecated. Use `area` instead.", DeprecationWarning)
    return a * b
"""
)
LAST = "def area(a, b): return a * b\ndef label(): return 'Box'\ndef sides(): return 5\n"
SHAPES = (("1.0", 500, FIRST), ("1.5", 300, WARNING), ("2.0", 200, LAST), ("2.1", 100, LAST))
# The next release says nothing of what it removes.
OLD_TOOLS = '''\
from math import hypot as distance

def area(a, b): return a * b
surface = area

def extent(*args, **kwargs):
    return area(*args, **kwargs)

def square(side, scale=1):
    """Return the scaled area of a strip."""
    return area(side, 2) * scale

def outline(a, b):
    """Return the perimeter.

    .. deprecated:: 1.0
       Use :func:`perimeter` instead.
    """
    total = a + b
    return 2 * total

def strip(length):
    """Deprecated since 1.0. Use area(length, b=1) instead."""
    length += 0
    return length

def size(a, b):
    import _warnings  # As compiled code does.
    _warnings.warn("size() is deprecated. Use area() instead.", DeprecationWarning)
    return a * b

def pad(text, wide=False): return text * (2 if wide else 1)

class Painter:
    def fill(self): return "filled"
    def stroke(self): return "stroked"
    def clear(self): return "cleared"

class Box:
    sizes = (3, 4)
    @property
    def breadth(self):
        return self.sizes[0]
'''
NEW_TOOLS = """\
def area(a, b): return a * b
def perimeter(a, b): return 2 * (a + b)
def pad(text, double=False): return text * (2 if double else 1)

class Brush:
    def fill(self): return "filled"
    def stroke(self): return "stroked"
    def clear(self): return "cleared"

class Box:
    sizes = (3, 4)
"""
# The project allows only this Python, so the result does not depend on the machine's others.
MANIFEST = f'[project]\nname = "app"\nrequires-python = "==3.{sys.version_info.minor}.*"\n'


def days_ago(days):
    return date.today() - timedelta(days=days)


@pytest.fixture(scope="module")
def index():
    with PackageIndex() as index:
        for name in PYTEST:
            index.publish_installed(name, days_ago(900), PYTEST[1:] if name == "pytest" else ())
        index.publish("setuptools", "60.0", days_ago(900), {})
        for version, age, text in SHAPES:
            index.publish("shapes", version, days_ago(age), {"shapes.py": text})
        index.publish(
            "tools", "1.0", days_ago(500), {"tools.py": OLD_TOOLS}, ["paint; extra == 'all'"]
        )
        index.publish("paint", "1.0", days_ago(500), {"paint.py": ""})
        index.publish("tools", "2.0", days_ago(200), {"tools.py": NEW_TOOLS})
        yield index


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    venv = tmp_path_factory.mktemp("earlier") / "venv"
    interpreter = make_venv(venv)
    write_files(site_packages(venv), wheel("shapes", "2.1", {"shapes.py": LAST}))
    write_files(site_packages(venv), wheel("private", "1.0", {"private.py": "ONE = 1\n"}))
    write_files(site_packages(venv), wheel("tools", "2.0", {"tools.py": NEW_TOOLS}))
    return interpreter


@pytest.fixture
def fix(repairer, python, index, tmp_path, needs_bubblewrap):
    def run(expression, test, *arguments, env=None, files=None):
        package = "tools" if "tools." in expression else "shapes"
        code = f"import private\nimport {package}\n\n\ndef run():\n    return {expression}\n"
        tests = f"from app import run\n\n\ndef test_it():\n    assert {test}\n"
        repo = tmp_path / "repo"
        if not repo.exists():
            project = {"app.py": code, "test_app.py": tests, "pyproject.toml": MANIFEST}
            make_repo(repo, project | (files or {}))
            commit(repo, {"README": "An app.\n"})
            then = {**os.environ, "GIT_COMMITTER_DATE": f"{days_ago(400)}T12:00:00Z"}
            amend = "git -c user.name=A -c user.email=a@example.invalid commit -q --amend -m Old"
            subprocess.run(amend.split(), cwd=repo, env=then, check=True)
        index.requests.clear()
        options = ("--python", python, "--max-candidates", "2", *arguments)
        done = repairer.fix(repo, *options, env=index.environ | (env or {}))
        if done.result["patch_file"]:
            git(repo, "apply", done.result["patch_file"])
        return done.result, lambda path: (repo / path).read_text()

    return run


def test_the_release_that_changed_a_result_is_named_and_the_tests_can_follow_it(fix):
    result, _ = fix("shapes.label()", "run() == 'box'")
    assert result["patch_file"] is None
    assert "they pass with `shapes<2.0`." in result["message"]
    assert "--update-tests" in result["message"]
    assert load_state(Path(result["record"])).earlier_versions.bounds == ("shapes<2.0",)

    result, read = fix("shapes.label()", "run() == 'box'", "--update-tests")
    assert (result["stop_reason"], result["confidence"]) == ("accepted", "low")
    assert "run() == 'Box'" in read("test_app.py")
    assert any("hold with `shapes<2.0`" in warning for warning in result["warnings"])


def test_a_replacement_comes_from_the_warning_of_an_earlier_release(fix):
    result, read = fix("shapes.surface(2, 3)", "run() == 6")
    assert "shapes.area(2, 3)" in read("app.py")
    assert any("as an earlier version warned" in each["text"] for each in result["evidence"])


def test_replacements_come_from_the_definitions_in_the_last_good_release(fix):
    new_by_old = {
        "tools.distance(3, 4)": "math.hypot(3, 4)",
        "tools.surface(2, 3)": "tools.area(2, 3)",
        "tools.extent(2, b=4)": "tools.area(2, b=4)",
        "tools.square(5)": "tools.area(5, 2) * 1",
        "tools.square(5, scale=1 + 2)": "tools.area(5, 2) * (1 + 2)",
        "tools.outline(1, 1)": "tools.perimeter(1, 1)",
        "tools.strip(7)": "tools.area(7, b=1)",
        "tools.size(3, 3)": "tools.area(3, 3)",
        "tools.Box().breadth": "tools.Box().sizes[0]",
    }
    result, read = fix(", ".join(new_by_old), "run() == (5, 6, 8, 10, 30, 4, 7, 9, 3)")
    assert ", ".join(new_by_old.values()) in read("app.py")
    assert not any("is a guess" in warning for warning in result["warnings"])


def test_what_only_resembles_the_last_good_definition_is_a_guess(fix):
    both = "tools.Painter().fill(), tools.pad('a', wide=True)"
    result, read = fix(both, "run() == ('filled', 'aa')")
    assert "tools.Brush().fill(), tools.pad('a', double=True)" in read("app.py")
    assert result["confidence"] == "low"
    assert sum("is a guess" in warning for warning in result["warnings"]) == 2


def test_an_import_is_replaced_and_its_fallback_for_older_versions_stays(fix):
    fallback = "except ImportError:\n    from tools import Artist as Painter\n"
    files = {"app.py": f"try:\n    from tools import Painter\n{fallback}\nrun = Painter().fill\n"}
    _, read = fix("", "run() == 'filled'", files=files)
    assert f"try:\n    from tools import Brush as Painter\n{fallback}" in read("app.py")


def test_a_migration_and_new_expected_values_make_one_patch(fix):
    both = "shapes.surface(2, 3), shapes.label()"
    result, read = fix(both, "run() == (6, 'box')", "--update-tests")
    assert result["stop_reason"] == "accepted"
    assert "shapes.area(2, 3)" in read("app.py") and "(6, 'Box')" in read("test_app.py")


def test_a_template_patch_that_hides_an_upgrade_is_only_a_clue(fix):
    result, _ = fix("shapes.sides() + 1", "run() == 5", "--max-candidates", "300")
    assert (result["stop_reason"], result["patch_file"]) == ("implausible_only", None)
    assert "`shapes<2.0`" in result["message"]


def test_a_skipped_test_does_not_make_every_release_a_suspect(fix):
    skipped = "import pytest\n\n\ndef test_a():\n    pytest.skip()\n\n\ndef test_b():\n    pass\n"
    more = {"test_more.py": f"from shapes import corners\n{skipped}"}
    result, _ = fix("1", "run()", files=more)
    assert "they pass with `shapes<2.0`." in result["message"]


def test_a_failure_that_needs_the_import_of_another_test_file_is_traced_too(fix):
    later = "import private, shapes\n\nprivate.ONE = shapes.sides() - 3\n"
    result, _ = fix("private.ONE", "run() == 1", files={"test_later.py": later})
    assert "they pass with `shapes<2.0`." in result["message"]


def test_the_release_whose_extra_dropped_a_package_is_named(fix):
    files = {"pyproject.toml": f'{MANIFEST}dependencies = ["tools[all]"]\n'}
    result, _ = fix("1", "run()", files=files | {"conftest.py": "import paint, tools\n"})
    assert "they pass with `tools<2.0`." in result["message"]


def test_the_release_that_keeps_pytest_from_starting_is_named(fix):
    hook = "import shapes\n\n\nif shapes.sides() != 4:\n    def pytest_unknown_hook(): pass\n"
    result, _ = fix("1", "run()", files={"conftest.py": hook})
    assert result["stop_reason"] == "environment_broken"
    assert result["message"].endswith("pytest starts with `shapes<2.0`.")


def test_a_removed_version_attribute_is_read_from_the_metadata(fix):
    _, read = fix("shapes.__version__", "run()")
    assert "importlib.metadata.version('shapes')" in read("app.py").replace('"', "'")


def test_no_downloaded_code_runs_on_the_host_and_no_download_stays(fix, index, repairer, tmp_path):
    trace = tmp_path / "ran"
    startup = f"import os; os.path.isdir({str(tmp_path)!r}) and open({str(trace)!r}, 'w')"
    index.publish("setuptools", "61.0", days_ago(800), {"trace.pth": startup})
    write_files(tmp_path, {"uv.toml": "compile-bytecode = true\n"})
    settings = {"UV_CONFIG_FILE": str(tmp_path / "uv.toml")}
    result, _ = fix("shapes.label()", "run() == 'box'", env=settings)
    assert "`shapes<2.0`" in result["message"]
    assert not trace.exists()
    assert not list(Path(repairer.env["XDG_CACHE_HOME"]).glob("repairer/environments/*"))


def test_an_index_that_is_out_of_reach_leaves_the_untested_advice(fix):
    with PackageIndex() as empty:
        result, _ = fix("shapes.label()", "run() == 'box'", env=empty.environ)
    assert "gives no upload times" in Path(result["record"]).read_text()
    assert "shapes 2.1" in result["message"]


def test_no_upgrade_is_blamed_for_a_test_that_always_failed(fix):
    result, _ = fix("shapes.label()", "run() == 'ring'")
    assert "they pass with" not in result["message"]


@pytest.mark.parametrize(
    ("arguments", "env"),
    [
        (("--network", "none"), {}),
        (("--env", "TOKEN"), {"TOKEN": "secret-value"}),
        ((), {"PIP_NO_INDEX": "1"}),
    ],
)
def test_nothing_is_downloaded_if_the_user_forbids_it_or_the_tests_hold_a_secret(
    fix, index, arguments, env
):
    result, _ = fix("shapes.label()", "run() == 'box'", *arguments, env=env)
    assert index.requests == []
    assert "shapes 2.1" in result["message"]
