import re
import shlex
import shutil

import pytest

from tests.conftest import skip_unless_in_ci
from tests.support.environments import make_venv
from tests.support.repos import commit, make_repo

RULES = "def ships_free(total):\n    return total > 50\n"
FIXED = b"+    return total >= 50"
SPEC = """\
import os
from rules import ships_free

def test_limit():
    assert ships_free(50) and ships_free(51) and not ships_free(49.5)

def test_variables():
    assert os.environ["REGION"] == "north" and os.path.samefile(os.environ["DATA"], "checks")
"""
WORKFLOW = """\
on: push
jobs:
  test:
    env: {REGION: north, DATA: "${{ github.workspace }}/checks"}
    steps:
      - run: pytest --cov=rules -n auto checks/*_spec.py
"""
DJANGO = {
    "runtests.py": """\
import django
from django.conf import settings
from django.test.utils import get_runner

if __name__ == "__main__":
    database = {"ENGINE": "django.db.backends.sqlite3"}
    settings.configure(INSTALLED_APPS=["shop"], DATABASES={"default": database})
    django.setup()
    raise SystemExit(get_runner(settings)(exclude_tags=["slow"]).run_tests(["shop"]))
""",
    "pytest.ini": "[pytest]\nfilterwarnings = error\n",
    "example/tests.py": "import not_installed\n",
    "shop/__init__.py": "",
    "shop/models.py": """\
from django.db import models

class Order(models.Model):
    total = models.FloatField()

    def ships_free(self):
        return self.total > 50
""",
    "shop/tests.py": """\
from django.test import TestCase, tag
from .models import Order

class TestCommon:
    def test_starts_empty(self):
        self.assertEqual(Order.objects.count(), 0)

class OrderTests(TestCommon, TestCase):
    def test_limit(self):
        free = [Order.objects.create(total=total).ships_free() for total in (49.5, 50, 51)]
        self.assertEqual(free, [False, True, True])

    @tag("slow")
    def test_excluded(self):
        self.fail()
""",
}


def notes(finished):
    return [event["text"] for event in finished.events() if "text" in event]


@pytest.fixture
def with_workflow(tmp_path):
    files = {"rules.py": RULES, "checks/a_spec.py": SPEC, ".github/workflows/ci.yml": WORKFLOW}
    return make_repo(tmp_path / "project", files | {"checks/other.py": "def test_other(): pass"})


@pytest.fixture(scope="module")
def django_python(tmp_path_factory):
    return make_venv(tmp_path_factory.mktemp("django") / "venv", "django", "asgiref", "sqlparse")


def test_fix_and_verify_run_the_tests_that_the_workflow_names(repairer, with_workflow):
    fixed = repairer.fix(with_workflow)
    assert FIXED in fixed.patch
    line = "Taken from .github/workflows/ci.yml: `pytest checks/a_spec.py`; values for DATA"
    assert any(note.startswith(line) for note in notes(fixed))
    assert fixed.events("sandbox_chosen")[0]["test_command"] == "pytest checks/a_spec.py"
    assert repairer.verify(fixed.patch, with_workflow).reason == "accepted"


def test_the_users_paths_replace_the_projects(repairer, with_workflow):
    assert repairer.fix(with_workflow, "--", "checks/other.py").reason == "already_passing"


def test_a_django_project_is_repaired_without_pytest_django(repairer, tmp_path, django_python):
    fixed = repairer.fix(make_repo(tmp_path / "project", DJANGO), "--python", django_python)
    assert b"+        return self.total >= 50" in fixed.patch
    (baseline,) = (event for event in fixed.events() if "passed" in event and "targets" in event)
    assert baseline["targets"] == ["shop/tests.py::OrderTests::test_limit"]
    assert baseline["passed"] == 1


def test_a_patch_may_not_edit_djangos_test_settings(repairer, tmp_path, django_python):
    files = {path: text for path, text in DJANGO.items() if path.startswith("shop/")}
    files["testsettings.py"] = (
        'INSTALLED_APPS = ["shop"]\n'
        'import sys; assert "django.test" not in sys.modules\n'  # As under Django's own runner.
        'DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3"}}\n'
    )
    patch = (
        "--- a/testsettings.py\n+++ b/testsettings.py\n@@ -1 +1,2 @@\n"
        '+DEBUG = True\n INSTALLED_APPS = ["shop"]\n'
    )
    project = make_repo(tmp_path / "project", files)
    refused = repairer.verify(patch, project, "--python", django_python)
    assert "testsettings.py is named by a command that builds" in refused.stdout
    harmless = "--- /dev/null\n+++ b/notes.md\n@@ -0,0 +1 @@\n+Notes\n"
    (baseline,) = repairer.verify(harmless, project, "--python", django_python).events(
        "baseline_measured"
    )
    assert "shop/tests.py::OrderTests::test_limit" in baseline["targets"]


def test_unittest_classes_run_in_unittests_order(repairer, tmp_path):
    tests = (
        "import unittest\nseen = []\n"
        "class B(unittest.TestCase):\n    def test_it(self): self.assertTrue(seen)\n"
        "class A(unittest.TestCase):\n    def test_it(self): seen.append(1)\n"
    )
    project = make_repo(tmp_path / "project", {"tests.py": tests})
    assert "Nothing fails in 2 tests" in repairer.fix(project).result["message"]


NODE = {
    "package.json": '{"scripts": {"test": "node --test"}}',
    "rules.js": "exports.free = (total) => total >= 50;\n",
    "rules.test.js": "require('node:test')('limit', () => "
    "require('node:assert').ok(require('./rules').free(50)));\n",
}
RUST = {
    "Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/lib.rs": "pub fn free(total: u32) -> bool {\n    total >= 50\n}\n",
    "tests/limit.rs": "#[test]\nfn limit() {\n    assert!(shop::free(50));\n}\n",
}


@pytest.mark.parametrize(
    ("program", "files", "source"), [("node", NODE, "rules.js"), ("cargo", RUST, "src/lib.rs")]
)
def test_the_command_line_given_for_another_language_works(
    repairer, tmp_path, program, files, source
):
    if not shutil.which(program):
        skip_unless_in_ci(f"{program} is not installed")
    project = make_repo(tmp_path / "project", files)
    commit(project, {source: files[source].replace(">= 50", "> 50")})
    stopped = repairer.fix(project)
    assert stopped.reason == "no_tests"
    command = re.search(r"`repairer (fix .*)`", stopped.result["message"])[1]
    assert b">= 50" in repairer(*shlex.split(command), "--json").patch


@pytest.mark.parametrize(
    ("manifest", "options"),
    [
        ("go.mod", "--test-cmd 'go test ./...' --mount \"$(go env GOROOT)\""),
        (
            "pom.xml",
            "--test-cmd 'mvn -o -q test' --junit-xml target/surefire-reports --mount ~/.m2",
        ),
    ],
)
def test_go_and_maven_projects_are_given_their_options(repairer, tmp_path, manifest, options):
    project = make_repo(tmp_path / "project", {manifest: "\n"})
    assert f"repairer fix {project} {options}" in repairer.fix(project).result["message"]
