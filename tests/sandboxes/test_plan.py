import json

import pytest

from repairer.run.sandbox import default_jobs
from repairer_sandboxes.building.build import wanted_minors
from repairer_sandboxes.building.plan import AutomatedSetup, Plan, UnknownExtra
from repairer_sandboxes.building.recipe import Recipe, read_index_settings
from repairer_sandboxes.client import Project
from repairer_sandboxes.docker import Machine
from tests.sandboxes.helpers import encoded
from tests.support.repos import write_files

APP = """
    [project]
    name = "app"
    requires-python = ">=3.12.2,<3.14"
    dependencies = ["six>=1.16", "colorama; os_name == 'nt'"]
    optional-dependencies = {test = ["first"], docs = ["sphinx"]}
    [dependency-groups]
    dev = ["mypy"]
"""
POETRY = """
    [tool.poetry]
    package-mode = false
    dependencies = {python = "^3.9", six = "^1.15", idna = {version = "~3.4"}}
    group.dev.dependencies = {first = "*"}
"""
SETUP_PY = (
    "NEEDS = ['six']\nsetup(name='old', install_requires=NEEDS, extras_require={'tests': x()})"
)
HATCH = """
    tool.poetry.name = "app"
    [tool.hatch.envs]
    hatch-test = {extra-dependencies = ["first"], features = ["fast"]}
    docs.dependencies = ["sphinx"]
"""
MEMBER = "build-system = {}\nproject.name = 'a'\ndependency-groups.test = ['first']"
WORKSPACE = {
    "pyproject.toml": "tool.uv.workspace = {members = ['libs/*'], exclude = ['libs/old']}",
    "libs/a/pyproject.toml": MEMBER,
    "libs/a/example/pyproject.toml": MEMBER,
    "libs/old/pyproject.toml": MEMBER,
}
PIPFILE_LOCK = json.dumps({"default": {"six": {"version": "==1.15.0"}}})


def install(files, **options):
    commands = Plan(encoded(files), **options).commands()
    return [" ".join(words).replace("--constraints {constraints} ", "") for words in commands][:-2]


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        ({"pyproject.toml": APP}, ["pip install --requirements pyproject.toml --extra=test"]),
        (
            {"pyproject.toml": APP, "uv.lock": ""},
            ["sync --frozen --no-default-groups --extra=test"],
        ),
        ({"pyproject.toml": POETRY}, ["pip install six>=1.15,==1.* idna>=3.4,==3.4.* first"]),
        ({"setup.py": SETUP_PY}, ["pip install --editable .[tests]"]),
        ({"Pipfile": "[packages]\nsix = '*'"}, ["pip install six"]),
        (
            dict.fromkeys(
                ["requirements.txt", "requirements/test.txt", "requirements-docs.txt"], ""
            ),
            ["pip install --requirements=requirements.txt --requirements=requirements/test.txt"],
        ),
        ({"pyproject.toml": HATCH}, ["pip install first app[fast]"]),
        ({"pyproject.toml": "tool.pdm.dev-dependencies.test = ['first']"}, ["pip install first"]),
        ({"setup.py": "setup(tests_require=['first'])"}, ["pip install first --editable ."]),
        (WORKSPACE, ["pip install --group=./libs/a/pyproject.toml:test --editable ./libs/a"]),
        (
            WORKSPACE | {"uv.lock": ""},
            ["sync --frozen --no-default-groups --group=test --all-packages"],
        ),
        ({"pyproject.toml": "project = 3\n[tool]\npoetry = 4", "setup.cfg": "[[["}, []),
    ],
)
def test_what_is_installed(files, commands):
    assert install(files) == commands


def test_extras_can_be_named_and_checks_bring_the_developers_tools():
    files = {"pyproject.toml": APP}
    assert install(files, extras=["docs"])[0].endswith("pyproject.toml --extra=docs")
    assert "--group=dev" in install(files, checks_too=True)[0]
    with pytest.raises(UnknownExtra, match="it has dev, docs, test"):
        install(files, extras=["doc"])


def test_a_lock_constrains_the_versions():
    assert Plan(encoded({"Pipfile.lock": PIPFILE_LOCK})).constraints() == "six==1.15.0\n"
    poetry = "[[package]]\nname = 'Six'\nversion = '1.16.0'\n"
    assert Plan(encoded({"poetry.lock": poetry})).constraints() == "six==1.16.0\n"


def test_an_available_environment_must_have_what_the_tests_need():
    plan = Plan(encoded({"pyproject.toml": APP}))
    assert plan.lacking({"six": "1.15.0"}) == ["six>=1.16", "first"]
    assert plan.lacking({"six": "1.17.0", "first": "2"}) == []
    developers = {
        "requirements-dev.txt": "sphinx\nfirst\npytest-flake8\n",
        "tests/test_a.py": "import first\n",
    }
    assert Plan(encoded(developers)).lacking({}) == ["first"]
    developers["tests/test_a.py"] = "pytest.importorskip('first')"
    assert Plan(encoded(developers)).lacking({}) == ["first"]
    assert wanted_minors(plan) in ([12, 13], [13, 12])


def test_what_the_tests_need_beyond_the_chosen_sets_is_added():
    files = {
        "pyproject.toml": APP,
        "requirements-extras.txt": "PyYAML>=6  # For export\nnumpy\n",
        "pytest.ini": "[pytest]\naddopts = -ra\n  --cov=app\nfilterwarnings = -n 4\n",
        "tests/test_a.py": "import first\nfrom app import export\n",
        "src/app/export.py": "import yaml\n",
        "src/app/arrays.py": "import numpy\n",
    }
    plan = Plan(encoded(files), tested_with=AutomatedSetup(requirements=["mock"]))
    assert plan.further_requirements == ["PyYAML>=6", "mock", "pytest-cov"]
    assert plan.lacking({"six": "1.17", "first": "2"}) == ["PyYAML>=6", "pytest-cov"]


def test_the_python_is_the_pinned_one_else_one_that_the_project_tests_on():
    tested_with = AutomatedSetup(python_versions=["3.15"])
    assert wanted_minors(Plan({}, tested_with=tested_with))[0] == 15
    assert wanted_minors(Plan({".python-version": b"3.9"}, tested_with=tested_with))[0] == 9
    assert min(wanted_minors(Plan(encoded({"pyproject.toml": POETRY})))) == 9


@pytest.mark.parametrize(
    ("manifest", "text", "source", "expected"),
    [
        ("setup.py", "setup(**{'ext_modules': modules})", "a.c", True),
        ("setup.py", "setup(cffi_modules=['build.py:ffi'])", "build.py", True),
        ("setup.py", "setup(ext_modules=mypycify(['a.py']))", "a.py", False),
        ("setup.py", "setup()", "tests/sample.c", False),
        ("pyproject.toml", "project.name = 'a'\nbuild-system.requires = ['maturin']", "a.rs", True),
    ],
)
def test_extensions_are_recognised(manifest, text, source, expected):
    assert Plan(encoded({manifest: text, source: ""})).has_extensions is expected


VERSION_FILE = 'build.hooks.vcs.version-file = "shop/_version.py"'


@pytest.mark.parametrize(
    ("setting", "source", "needed"),
    [
        ("", "VERSION = metadata.version('My_Shop')", True),
        ("", "VERSION = version(__name__)", True),
        ("", "VERSION = version('click')", False),
        ("", "try: version('my-shop')\nexcept PackageNotFoundError: pass", False),
        ("entry-points.pytest11.shop = 'shop'", "", True),
        (VERSION_FILE, "from ._version import VERSION", True),
        (VERSION_FILE, "try:\n    from ._version import VERSION\nexcept ImportError: pass", False),
    ],
)
def test_a_project_that_works_only_when_installed_is_built(setting, source, needed):
    manifest = f"build-system.requires = ['hatchling']\n[project]\nname = 'my-shop'\n{setting}"
    plan = Plan(encoded({"pyproject.toml": manifest, "shop/__init__.py": source}))
    assert plan.lacking({}) == ["my-shop itself"] * needed
    assert plan.lacking({"my-shop": "1"}) == []


def test_the_cache_key_follows_what_decides_the_build_and_nothing_else():
    files = {
        "requirements.txt": "-r deps/a.in",
        "deps/a.in": "",
        "go.sh": "",
        "a.py": "",
        "a.c": "",
    }

    def key(changed):
        contents = encoded(files | changed)
        return Recipe(Project(contents), "/a/b", Plan(contents), setup=("sh ./go.sh",)).key("3.11")

    assert {path for path in files if key({path: "# new"}) != key({})} == set(files) - {"a.py"}


def test_pips_settings_reach_uv_and_other_variables_do_not(tmp_path):
    write_files(tmp_path, {"pip/pip.conf": "[global]\nindex-url = http://mirror.invalid/simple\n"})
    environ = {"XDG_CONFIG_HOME": str(tmp_path), "HTTPS_PROXY": "http://proxy.invalid", "KEY": "k"}
    variables = read_index_settings(environ, local=True).variables
    assert variables["UV_INDEX_URL"] == "http://mirror.invalid/simple"
    assert "HTTPS_PROXY" in variables and "KEY" not in variables


def test_jobs_are_sized_by_the_daemons_machine():
    assert default_jobs(Machine(False, True, cores=5, memory_bytes=64 << 30)) == 5
    assert default_jobs(Machine(False, True, cores=12, memory_bytes=3 << 30)) == 3
