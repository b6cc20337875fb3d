import textwrap

import pytest

from repairer.project.discovery import read_test_setup
from repairer.project.model import Dependencies, Runner

TEST = "def test_it(): assert True\n"
CASE = "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): pass\n"
SUITE = {"shop/__init__.py": "", **{f"tests/test_{n}.py": TEST for n in "abc"}}
SUITE["examples/test_demo.py"] = TEST
WORKFLOW = ".github/workflows/test.yml"
MANAGE = """
import os
from django.core.management import execute_from_command_line
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "site.settings")
"""


def read(files):
    return read_test_setup({path: textwrap.dedent(text).encode() for path, text in files.items()})


def workflow(*scripts, job="", on="push"):
    jobs = "".join(
        f"  job{number}:\n    {job}\n    steps:\n    - run: |\n{textwrap.indent(script, ' ' * 8)}\n"
        for number, script in enumerate(scripts)
    )
    return {WORKFLOW: f"on: {on}\njobs:\n{jobs}"}


@pytest.mark.parametrize(
    "script",
    [
        "pytest tests",
        "python -W error -X dev -m pytest ./tests/ -vv",
        "coverage run --source shop -m pytest tests && coverage report",
        "uv run --python 3.12 --group test pytest --cov shop -n auto tests",
        "poetry run pytest --cov=shop --junitxml out.xml -p some_plugin tests 2>&1 | tee log",
        "cd tests\npytest",
        "pytest \\\n  --unknown-plugin-option=1 \\\n  $GITHUB_WORKSPACE/tests # all of them",
    ],
)
def test_takes_the_paths_and_no_option_of_a_plugin(script):
    setup = read(SUITE | workflow(script))
    assert (setup.source, setup.paths) == (WORKFLOW, ("tests",))
    assert setup.options == setup.exclusions == ()


@pytest.mark.parametrize(
    "files",
    [
        workflow("pytest examples"),
        workflow("pytest tests/test_a.py"),
        workflow("pytest tests/${{ matrix.part }}"),
        workflow("pytest --runslow tests/test_a.py tests/test_b.py tests/test_c.py"),
        workflow("pytest /etc", "pytest ../other", "cd downstream && pytest"),
        workflow("pytest tests", "pytest"),
        workflow("pytest -m 'not slow'", "pytest -m slow"),
        workflow("pytest -k smoke"),
        workflow("pytest tests", on="schedule"),
        workflow("pytest tests", job="runs-on: windows-latest"),
        workflow("pytest tests") | {"pytest.ini": "[pytest]\ntestpaths = tests examples"},
        {"tox.ini": "[testenv]\ncommands = pytest --doctest-modules {envsitepackagesdir}/shop"},
        {"tox.ini": "[testenv]\ncommands = pytest {[testenv]commands}{[testenv]commands}"},
        {"tox.ini": "not an ini file", WORKFLOW: "test: [" * 2000},
    ],
)
def test_leaves_a_plain_pytest_when_in_doubt(files):
    setup = read(SUITE | files)
    assert (setup.paths, setup.options, setup.exclusions) == ((), (), ())


def test_joins_the_paths_of_several_jobs_and_expands_globs():
    files = {"unit/test_a.py": TEST, "checks/a_spec.py": TEST, "docs/conf.py": ""}
    setup = read(files | workflow("pytest unit", "pytest checks/*_spec.py", "pytest docs --mypy"))
    assert setup.paths == ("unit", "checks/a_spec.py")


def test_keeps_options_that_decide_what_is_collected():
    script = "pytest --doctest-modules -m 'not network' --ignore examples --import-mode=importlib"
    setup = read(SUITE | workflow(script))
    assert setup.options == ("--doctest-modules", "--import-mode=importlib")
    assert setup.exclusions == ("-mnot network", "--ignore=examples")


def test_tox_comes_before_the_workflow_and_its_factors_are_applied():
    tox = """
        [tox]
        envlist = lint, py{311,312}-dj{main,52}
        [base]
        deps = freezegun>=1
        [testenv]
        deps =
            {[base]deps}
            -r{toxinidir}/requirements.txt
            dj52: Django>=5.2,<6
            djmain: https://example.com/django.tar.gz
        extras = yaml, toml
        dependency_groups = test
        setenv =
            MODE = {env:MODE:test}
            DATA = {toxinidir}/data
            PYTHONPATH = {toxinidir}/examples{:}/opt/lib
            djmain: UNSTABLE = 1
        commands =
            !lint: {envpython} -m pytest {posargs:tests}
            lint: ruff check
    """
    setup = read(SUITE | workflow("pytest") | {"tox.ini": tox, "requirements.txt": ""})
    assert (setup.source, setup.paths, setup.import_roots) == ("tox.ini", ("tests",), ("examples",))
    assert setup.variables == {"MODE": "test", "DATA": "{root}/data"}
    assert setup.dependencies == Dependencies(
        ("freezegun>=1", "Django"),
        ("requirements.txt",),
        ("yaml", "toml"),
        ("test",),
        ("3.11", "3.12"),
    )


TOX_TABLE = """
set_env = { MODE = "test" }
commands = [["pytest", { replace = "posargs", default = ["tests"], extend = true }]]
"""
TOX_SECTION = "[testenv]\nsetenv = MODE=test\ncommands = pytest {posargs:tests}\n"


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("tox.toml", f"[env_run_base]{TOX_TABLE}"),
        ("pyproject.toml", f"[tool.tox.env_run_base]{TOX_TABLE}"),
        ("pyproject.toml", f"[tool.tox]\nlegacy_tox_ini = '''\n{TOX_SECTION}'''"),
        ("setup.cfg", f"[tox:tox]\n{TOX_SECTION}"),
        ("tox.ini", "\ufeff" + TOX_SECTION.replace("\n", "\r\n")),
        (".gitlab-ci.yml", "variables: {MODE: test}\nunit:\n  script: [pytest tests]"),
    ],
)
def test_reads_each_kind_of_file(path, text):
    setup = read(SUITE | {path: text})
    assert (setup.source, setup.paths, setup.variables) == (path, ("tests",), {"MODE": "test"})


@pytest.mark.parametrize(
    "line",
    [
        "KEY = {env:HOST_SECRET}",
        "KEY = {homedir}/.ssh",
        "KEY = /etc/passwd",
        "KEY = ~/.aws",
        "KEY = {toxinidir}/../other",
        "KEY = data:/etc",
        "DATABASE_URL = postgres://db/test",
        "LD_PRELOAD = evil.so",
        "PATH = bin",
        "PYTEST_ADDOPTS = -n auto",
        "file|.env",
    ],
)
def test_no_variable_comes_from_the_host_or_points_to_it(line, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "secret")
    tox = f"[testenv]\npassenv = *\nsetenv =\n  {line}\n  MODE = test\ncommands = pytest"
    assert read(SUITE | {"tox.ini": tox}).variables == {"MODE": "test"}


def test_takes_only_literal_variables_that_every_job_sets():
    scripts = "export A=1\nB=$HOME C=${{ secrets.KEY }} PURE=1 pytest", "A=2 B=1 C=1 pytest"
    assert read(SUITE | workflow(*scripts)).variables == {"A": "1"}
    assert read(SUITE | workflow("DB=real pytest", job="services: {db: {}}")).variables == {}


def test_reads_what_a_workflow_installs():
    script = "python -m pip install -U pip -e '.[test]' 'mock>=4' git+https://example.com/x\npytest"
    matrix = "strategy: {matrix: {python-version: [3.10, '3.9', pypy-3.8]}}"
    assert read(SUITE | workflow(script, job=matrix)).dependencies == Dependencies(
        requirements=("mock>=4",), extras=("test",), python_versions=("3.9", "3.10")
    )


@pytest.mark.parametrize(
    ("files", "pattern"),
    [
        ({"tests.py": CASE}, "tests.py"),
        ({"test.py": CASE, "test_other.py": TEST}, "test.py"),
        ({"shop_tests.py": CASE}, "shop_tests.py"),
        ({"t/smoke.py": CASE, "t/__init__.py": "from .smoke import T"}, "smoke.py"),
        (
            {"t/a_spec.py": CASE} | workflow("python -m unittest discover t '*_spec.py'"),
            "a_spec.py",
        ),
    ],
)
def test_finds_unittest_files_that_pytest_would_miss(files, pattern):
    setup = read(files)
    assert (setup.runner, setup.file_patterns) == (
        Runner.UNITTEST,
        ("test_*.py", "*_test.py", pattern),
    )


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"manage.py": MANAGE}, "manage.py test"),
        ({"manage.py": MANAGE, "runtests.py": "get_runner(settings)"}, "runtests.py"),
        ({"tests/settings.py": "INSTALLED_APPS = []"}, "-m django test --settings=tests.settings"),
        (
            workflow("django-admin test shop --parallel 4 --settings site.ci"),
            "-m django test shop --settings=site.ci",
        ),
        ({"example/manage.py": MANAGE}, ""),
        ({"manage.py": MANAGE, "conftest.py": "django.setup()"}, ""),
        ({"manage.py": MANAGE, "pytest.ini": "[pytest]\nDJANGO_SETTINGS_MODULE = site.ci"}, ""),
    ],
)
def test_finds_the_django_command(files, command):
    assert " ".join(read(files | {"shop/tests.py": CASE}).django_command) == command


def test_pytest_django_gets_the_settings_that_manage_py_names():
    setup = read(SUITE | {"manage.py": MANAGE, "requirements.txt": "pytest-django"})
    assert setup.django_command == ()
    assert setup.variables == {"DJANGO_SETTINGS_MODULE": "site.settings"}
