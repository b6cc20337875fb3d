"""Whole runs against a small installed package, whose version 3.1 has retired several names."""

import pytest

from repairer.record.runs import PROMPT_NAME
from tests.support.environments import make_venv, site_packages
from tests.support.repos import commit, git, make_repo, write_files

SHAPES = {
    "shapes/__init__.py": """\
import warnings

def area(width, height=1, scale=None, factor=1):
    if scale is not None:
        warnings.warn("The `scale` argument is deprecated, use `factor` instead.", FutureWarning)
    return width * height * (scale or factor)

def diameter(radius):
    '''Twice the radius.

    .. versionchanged:: 2.2
        Renamed from ``across``.
    '''
    return 2 * radius

def perimeter(width, height):
    return 2 * (width + height)

class Box:
    def to_dict(self):
        return {}

    def as_dict(self):
        warnings.warn("`as_dict` is deprecated; use `to_dict` instead.", FutureWarning)
        return {}

def __getattr__(name):
    if name == "surface":
        raise AttributeError("`shapes.surface` was removed in 3.0. Use `shapes.area` instead.")
    if name == "Ring":
        warnings.warn("`shapes.Ring` is deprecated.", DeprecationWarning, stacklevel=2)
        from shapes.round import Ring
        return Ring
    if name == "volume":
        raise AttributeError("`shapes.volume` was removed in 3.0. Use `shapes.bulk` instead.")
    raise AttributeError(f"module 'shapes' has no attribute {name!r}")
""",
    "shapes/round.py": "def radius(diameter):\n    return diameter / 2\nclass Ring: size = 6\n",
    "shapes/CHANGES.md": """\
## 3.1

- Faster areas.

## 2.4

- `outline` was renamed to `perimeter`.
- Removed `diagonal`, which was often wrong.
""",
    "shapes-3.1.dist-info/METADATA": "Metadata-Version: 2.1\nName: shapes\nVersion: 3.1\n",
    "shapes-3.1.dist-info/entry_points.txt": "[pytest11]\nshapes = shapes.plugin\n",
    "shapes/plugin.py": "",
    "shapes/plots.py": "import canvaskit\n",
    "nose-1.3.7.dist-info/METADATA": "Metadata-Version: 2.1\nName: nose\nVersion: 1.3.7\n",
    "nose-1.3.7.dist-info/RECORD": "nose/__init__.py,,\n",
    "nose/__init__.py": "import formatter\n",  # It went before `imp` did.
    "shapes-3.1.dist-info/RECORD": "shapes/__init__.py,,\nshapes/CHANGES.md,,\n",
}
TEST = "import app\n\n\ndef test_it():\n    assert app.run() == 6\n"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    venv = tmp_path_factory.mktemp("shapes") / "venv"
    interpreter = make_venv(venv)
    write_files(site_packages(venv), SHAPES)
    return interpreter


@pytest.fixture
def fix(repairer, python, tmp_path):
    def run(files, *arguments, history=()):
        repo = make_repo(tmp_path / "repo", {"test_app.py": TEST, **files})
        for change in history:
            commit(repo, change, "Use shapes")
        options = ("--python", python, "--max-candidates", "4", *arguments)
        done = repairer.fix(repo, *options, "--", "-W", "error")
        if done.result["patch_file"]:
            git(repo, "apply", done.result["patch_file"])
        return done, lambda path: (repo / path).read_text()

    return run


def app(expression, imports="import shapes"):
    return f"{imports}\n\n\ndef run():\n    return {expression}\n"


def test_faults_behind_an_import_error_are_all_replaced_in_untested_code_too(fix):
    old = app(
        "surface(1, scale=2) + shapes.outline(1, 1) + len(shapes.Box().as_dict())",
        "from collections import Mapping\n\nimport shapes\nfrom shapes import surface",
    )
    unused = app("s.surface(2)", "import shapes as s")
    done, read = fix({"app.py": old, "unused.py": unused})
    assert done.reason == "accepted"
    assert read("app.py") == app(
        "area(1, factor=2) + shapes.perimeter(1, 1) + len(shapes.Box().to_dict())",
        "from collections.abc import Mapping\n\nimport shapes\nfrom shapes import area",
    )
    assert read("unused.py") == app("s.area(2)", "import shapes as s")
    untested = [each for each in done.result["evidence"] if each["kind"] == "untested_lines"]
    assert "unused.py:5" in untested[0]["text"]


def test_the_commit_that_began_to_use_a_name_is_neither_blamed_nor_reverted(fix):
    done, read = fix({"app.py": app("6")}, history=[{"app.py": app("shapes.surface(2, 3)")}])
    assert (done.reason, done.result["broken_by"]) == ("accepted", None)
    assert read("app.py") == app("shapes.area(2, 3)")


def test_the_commit_that_added_a_missing_dependency_is_not_blamed(fix):
    added = {"app.py": app("6", "import geometry"), "requirements.txt": "geometry\n"}
    done, _ = fix({"app.py": app("6")}, history=[added])
    assert (done.reason, done.result["broken_by"]) == ("environment_broken", None)


def test_a_commit_that_misspelt_a_name_is_still_blamed(fix):
    good = app("shapes.area(2, 3)")
    done, read = fix({"app.py": good}, history=[{"app.py": app("shapes.aera(2, 3)")}])
    assert done.result["broken_by"]["subject"] == "Use shapes"
    assert read("app.py") == good


def test_a_replacement_that_a_docstring_names_is_evidence_for_the_patch(fix):
    done, read = fix({"app.py": app("shapes.across(3)")})
    assert read("app.py") == app("shapes.diameter(3)")
    assert "named_replacement" in [each["kind"] for each in done.result["evidence"]]
    assert done.result["confidence"] == "high"


DATED = {"setup.cfg": "[metadata]\nclassifiers = Programming Language :: Python :: 3.6\n"}
FORWARDING = """\
import shapes


def halves():
    yield 3
    yield 3
    raise StopIteration


def size(**options):
    return shapes.area(sum(halves()), **options)


def run():
    return size(cache=True)
"""


def test_a_dated_project_loses_a_refused_keyword_and_a_refused_construct(fix):
    done, read = fix({"app.py": FORWARDING, **DATED})
    assert read("app.py") == FORWARDING.replace("cache=True", "").replace(
        "raise StopIteration", "return"
    )
    assert done.result["confidence"] == "low"


def test_pkg_resources_is_replaced_and_not_asked_for(fix):
    old = app('2 * int(get_distribution("shapes").version[0])', "from pkg_resources import *")
    done, read = fix({"app.py": old})
    assert done.reason == "accepted"
    assert read("app.py") == app(
        '2 * int(version("shapes")[0])', "from importlib.metadata import version"
    )


@pytest.mark.parametrize("target", ["app.iter_entry_points", "pkg_resources.iter_entry_points"])
def test_a_mock_follows_the_function_that_it_stands_for(fix, target):
    function, imports = "iter_entry_points", "from pkg_resources import iter_entry_points"
    if not target.startswith("app"):
        function, imports = target, "import pkg_resources"
    test = f"from unittest.mock import patch\nimport app\ndef test_it():\n    with patch({target!r}"
    test += ", return_value=[6]):\n        assert app.run() == 6\n"
    files = {"app.py": app(f"max({function}('g'))", imports), "test_app.py": test}
    done, read = fix(files, "--update-tests")
    assert done.reason == "accepted" and ".entry_points'," in read("test_app.py")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (app("six.integer_types[0]('6')", "import six"), app("(int,)[0]('6')", "").lstrip()),
        (
            app("pytz.utc and 6", "import pytz"),
            app("datetime.timezone.utc and 6", "import datetime"),
        ),
    ],
)
def test_an_undeclared_package_that_python_makes_needless_is_replaced(fix, old, new):
    _, read = fix({"app.py": old, **DATED})
    assert read("app.py").lstrip() == new


@pytest.mark.parametrize("others", [{}, {"requirements.txt": "six\n", **DATED}])
def test_such_a_package_is_asked_for_if_it_is_declared_or_the_project_is_current(fix, others):
    done, _ = fix({"app.py": app("six.text_type", "import six"), **others})
    assert done.reason == "environment_broken"


def test_a_module_that_its_package_no_longer_imports_gets_an_import(fix):
    _, read = fix({"app.py": app("shapes.round.radius(12)")})
    assert read("app.py") == app("shapes.round.radius(12)", "import shapes\nimport shapes.round")


def test_a_method_is_also_replaced_in_a_call_through_super(fix):
    imports = "import shapes\n\n\nclass Own(shapes.Box):\n    def f(self):\n        return super()."
    old = app("6 + len(Own().f())", f"{imports}todict()")
    _, read = fix({"app.py": old})
    assert read("app.py") == old.replace("todict", "to_dict")


def test_a_helper_that_is_named_like_a_test_only_has_to_import(fix):
    old = app("surface(2, 3)", "from shapes import surface")
    done, _ = fix({"app.py": old, "test_helpers.py": "import app\n"})
    assert done.reason == "accepted"


@pytest.mark.parametrize("error_is_shared", [True, False])
@pytest.mark.parametrize("skip", ["@pytest.mark.skip", "pytest.importorskip('absent')"])
def test_a_file_may_be_all_skipped_only_if_another_shows_its_error_fixed(
    fix, skip, error_is_shared
):
    skipped = f"import app, pytest\n\n\n{skip}\ndef test_slow():\n    pass\n"
    test = TEST if error_is_shared else "def test_it():\n    pass\n"
    old = app("surface(2, 3)", "from shapes import surface")
    done, _ = fix({"app.py": old, "test_slow.py": skipped, "test_app.py": test})
    assert done.result["confidence"] == ("low" if error_is_shared else None)
    warning = "test_slow.py now imports, but none of its tests ran."
    assert (warning in done.result["warnings"]) is error_is_shared


@pytest.mark.parametrize(
    "settings",
    [
        {"pytest.ini": "[pytest]\naddopts = -k 'not test_slow'\n"},
        {"conftest.py": "def pytest_collection_modifyitems(items):\n    del items[1:]\n"},
    ],
)
def test_a_file_that_now_imports_may_be_deselected(fix, settings):
    slow = TEST.replace("test_it", "test_slow")
    old = app("surface(2, 3)", "from shapes import surface")
    done, _ = fix({"app.py": old, "test_slow.py": slow, **settings})
    assert done.result["confidence"] == "low"


def test_a_file_that_now_imports_may_not_lose_its_tests(fix):
    generated = "import app\n\nif hasattr(app, 'surface'):\n    def test_it():\n        pass\n"
    old = app("surface(2, 3)", "from shapes import surface")
    done, _ = fix({"app.py": old, "test_generated.py": generated})
    assert done.result["patch_file"] is None


def test_a_name_that_is_gone_and_was_never_used_is_no_longer_imported(fix):
    _, read = fix({"app.py": app("area(2, 3)", "from shapes import area, diagonal")})
    assert read("app.py") == app("area(2, 3)", "from shapes import area")


def test_an_object_is_imported_from_its_home_if_only_the_old_way_warns(fix):
    done, read = fix({"app.py": app("Ring.size", "from shapes import Ring")})
    assert read("app.py") == app("Ring.size", "from shapes.round import Ring")
    assert "which is the same object" in str(done.result["evidence"])


def test_what_pytest_now_refuses_is_rewritten_in_a_project_that_is_not_dated(fix):
    test = "import pytest\n\n\ndef test_it():\n    with pytest.warns(None):\n        assert 1\n"
    _, read = fix({"test_app.py": test}, "--update-tests")
    assert "with warnings.catch_warnings(record=True):" in read("test_app.py")


def test_a_use_of_pkg_resources_that_has_no_recipe_names_setuptools(fix):
    done, _ = fix({"app.py": app("pkg_resources.get_provider", "import pkg_resources")})
    assert done.result["patch_file"] is None and "`setuptools<81`" in done.result["message"]


def test_tests_that_import_a_broken_nose_need_the_option(fix):
    test = "import app\nfrom nose.tools import eq_\n\n\ndef test_it():\n    eq_(app.run(), 6)\n"
    files = {"app.py": app("6"), "test_app.py": test, **DATED}
    done, _ = fix(files)
    assert done.reason == "test_outdated" and "only with --update-tests" in done.result["message"]


def test_a_dated_project_that_gives_other_results_is_told_its_packages(fix):
    done, _ = fix({"app.py": app("str(shapes.Box())"), **DATED})
    assert ", shapes 3.1. The project lists Python only up to 3.6" in done.result["message"]


def test_the_option_is_not_advised_to_a_run_that_has_it(fix):
    test = "import shapes\n\n\ndef test_it():\n    assert shapes.radius(1, 2)\n"
    done, _ = fix({"test_app.py": test, **DATED}, "--update-tests")
    assert done.result["patch_file"] is None and "only with" not in done.result["message"]


def test_a_plugin_that_may_have_lost_a_fixture_is_named(fix):
    done, _ = fix({"test_app.py": "def test_it(diameter):\n    assert diameter\n", **DATED})
    assert "An earlier version of shapes 3.1 may have had that fixture" in done.result["message"]


def test_a_guess_that_fails_too_is_not_kept(fix):
    done, _ = fix({"app.py": app("radius(1, 2)", "from shapes import radius"), **DATED})
    assert (done.result["patch_file"], done.result["partial_patch_file"]) == (None, None)
    assert "`shapes.radius`" in done.result["message"]


def test_a_guess_has_low_confidence(fix):
    done, read = fix({"app.py": app("radius(12)", "from shapes import radius")})
    assert read("app.py") == app("radius(12)", "from shapes.round import radius")
    assert done.result["confidence"] == "low"
    assert any("is a guess" in warning for warning in done.result["warnings"])


IN_TESTS = {
    "app.py": app("shapes.surface(2, 3)"),
    "test_app.py": TEST.replace("app\n", "app\nimport shapes\n").replace("6", "shapes.surface(6)"),
}


def test_uses_in_tests_need_the_option(fix):
    done, _ = fix(IN_TESTS)
    assert done.reason == "test_outdated"
    assert "test_app.py:6" in done.result["message"]
    assert "only with --update-tests" in done.result["message"]
    assert "shapes 3.1 " in done.result["message"]
    assert "should restore the build" in done.result["message"]


def test_with_the_option_they_change_too(fix):
    done, read = fix(IN_TESTS, "--update-tests")
    assert done.reason == "accepted"
    for path, text in IN_TESTS.items():
        assert read(path) == text.replace("surface", "area")


@pytest.mark.parametrize(("name", "bound"), [("volume", "shapes<3.0"), ("diagonal", "shapes<2.4")])
def test_without_a_replacement_that_exists_the_bound_is_advice(fix, name, bound):
    done, _ = fix({"app.py": app(f"shapes.{name}(2, 3)"), "requirements.txt": "shapes\n"})
    assert done.result["patch_file"] is None
    assert f"shapes 3.1 no longer has `shapes.{name}`, which app.py:5" in done.result["message"]
    assert f"`{bound}` should restore the build" in done.result["message"]


def test_the_model_gets_the_versions_and_the_changelog(fix, repairer):
    files = {"app.py": app("shapes.diagonal(2, 3)"), "requirements.txt": "shapes>=1.2\n"}
    done, _ = fix(files, "--dry-run")
    prompt = (repairer.runs_dir / done.result["run_id"] / PROMPT_NAME).read_text()
    assert "No recent commit updated shapes" in prompt
    assert "requirements.txt asks for shapes >=1.2" in prompt
    assert "shapes 2.4: - Removed `diagonal`, which was often wrong." in prompt


OLD_MODEL = """from pydantic import BaseModel

class A(BaseModel):
    __root__: int

def run():
    return A.parse_obj('6').__root__
"""


@pytest.fixture
def with_pydantic(tmp_path):
    needed = ("pydantic", "pydantic_core", "annotated_types", "typing_extensions")
    python = make_venv(tmp_path / "venv", *needed, "typing_inspection")
    return "--python", python, "--max-candidates", "4"


def test_models_that_the_new_pydantic_refuses_move_to_its_copy_of_the_old(
    repairer, tmp_path, with_pydantic
):
    repo = make_repo(tmp_path / "repo", {"app.py": OLD_MODEL, "test_app.py": TEST, **DATED})
    done = repairer.fix(repo, *with_pydantic)
    git(repo, "apply", done.result["patch_file"])
    assert (repo / "app.py").read_text() == OLD_MODEL.replace("pydantic", "pydantic.v1")
    assert done.result["confidence"] == "low"


def test_tests_that_have_to_move_with_the_models_need_the_option(repairer, tmp_path, with_pydantic):
    test = f"import app, pydantic\n\nclass B(pydantic.BaseModel):\n    __root__: app.A\n\n{TEST}"
    repo = make_repo(tmp_path / "repo", {"app.py": OLD_MODEL, "test_app.py": test, **DATED})
    done = repairer.fix(repo, *with_pydantic)
    assert done.reason == "test_outdated" and "`pydantic.v1`" in done.result["message"]
    assert repairer.fix(repo, *with_pydantic, "--update-tests").reason == "accepted"


def test_a_warning_filter_with_a_removed_class_is_named(fix):
    settings = "[pytest]\nfilterwarnings = error::shapes.OldWarning\n"
    done, _ = fix({"app.py": app("6"), "pytest.ini": settings})
    assert done.reason == "bad_input"
    assert "`error::shapes.OldWarning` names a class that" in done.result["message"]
    assert "module 'shapes' has no attribute 'OldWarning'" in done.result["message"]


def test_a_missing_module_is_reported_with_the_package_that_needs_it(fix):
    done, _ = fix({"app.py": app("6", "import shapes.plots")})
    assert "'canvaskit' (through shapes), which is missing" in done.result["message"]


DISTRIBUTION = "from pkg_resources import get_distribution\n"


def test_a_result_in_a_variable_is_adapted_in_the_files_that_import_it(fix):
    source = app("6", f"{DISTRIBUTION}INFO = get_distribution('shapes')")
    source += "VERSION = get_distribution('shapes').version\n"
    user = "import app\nfrom app import INFO as info\n\nnames = info.{0}, app.INFO.{0}\n"
    done, read = fix({"app.py": source, "report.py": user.format("project_name")})
    assert read("app.py").startswith("from importlib.metadata import distribution, version\nINFO")
    assert (read("report.py"), done.result["confidence"]) == (user.format("name"), "high")


def test_a_result_that_is_returned_to_code_for_the_old_one_lowers_the_confidence(fix):
    source = app("6", f"{DISTRIBUTION}def info():\n    return get_distribution('shapes')")
    done, _ = fix({"app.py": source, "report.py": "import app\nname = app.info().project_name\n"})
    assert done.result["confidence"] == "low"
    assert "Check report.py:2, which may expect the result of" in str(done.result["warnings"])
