"""Projects with no environment. The builds reach the index that this machine is set up with."""

import re
import subprocess
import sys

import pytest

from repairer_sandboxes.building.build import remove_environments, scratch_directory
from tests.conftest import skip_unless_in_ci
from tests.support.messages_server import submit
from tests.support.repos import git, make_repo, read_files, write_files

BASE_IMAGE = "repairer-test-base"

PYPROJECT = """\
[build-system]
requires = ["flit_core>=3.4"]
build-backend = "flit_core.buildapi"

[project]
name = "slugs"
version = "1.2"
description = "Slugs"
dependencies = ["inflection"]

[project.optional-dependencies]
docs = ["inflection<0"]

[dependency-groups]
test = ["pytest", "first"]
"""
SLUGS = """\
import inflection

from slugs._built import SEPARATOR


def slug(title):
    return inflection.parameterize(title, SEPARATOR).upper()
"""
TESTS = """\
from importlib import metadata
from pathlib import Path

from first import first

from slugs import slug


def test_slug():
    assert slug("A Title") == first(["", "a-title"])


def test_the_set_up_is_there():
    assert metadata.version("slugs") == "1.2"
    assert (Path.home() / "corpus/words").read_text() == "a\\n"
"""
SETUP = """echo 'SEPARATOR = "-"' >src/slugs/_built.py; mkdir ~/corpus; echo a >~/corpus/words"""
FILES = {"pyproject.toml": PYPROJECT, "src/slugs/__init__.py": SLUGS, "tests/test_slugs.py": TESTS}
FIX = submit("src/slugs/__init__.py", ", SEPARATOR).upper()", ", SEPARATOR)")


@pytest.fixture
def bare(repairer, tmp_path, monkeypatch):
    """The command line with no environment named, and an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    repairer.env["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    del repairer.env["REPAIRER_PYTHON"]
    return repairer


def test_an_environment_is_built_once_and_a_foreign_venv_is_passed_over(bare, fix_here, tmp_path):
    project = make_repo(tmp_path / "project", FILES)
    mach_o = b"\xcf\xfa\xed\xfe" + bytes(60)
    write_files(
        project, {".venv/pyvenv.cfg": "home = /opt/homebrew/bin\n", ".venv/bin/python": mach_o}
    )
    before = read_files(project)
    done, _ = fix_here(project, [FIX], python=None, setup_cmd=(SETUP,))
    assert "Building an environment" in done.stderr
    assert b"SEPARATOR)\n" in done.patch
    assert read_files(project) == before

    git(project, "apply", done.result["patch_file"])
    again = bare.fix(project, "--setup-cmd", SETUP)
    assert again.reason == "already_passing"
    assert "Building" not in again.stderr
    assert remove_environments() == 0  # This process ran in it.


def test_a_failed_build_shows_the_installer_s_last_lines(bare, tmp_path):
    files = {"requirements.txt": "inflection==0.0.404\n", "test_a.py": "def test_a(): pass\n"}
    project = write_files(tmp_path / "project", files)
    done = bare.fix(project, env={"PIP_NO_INDEX": "1"})
    assert (done.status, done.reason) == (3, "environment_broken")
    assert "lacks inflection==0.0.404" in done.stderr
    assert re.search(r"last lines:\n.*No solution.*inflection", done.result["message"], re.S)
    assert (remove_environments(), remove_environments()) == (1, 0)


def test_a_scratch_directory_is_removed_only_once_its_run_has_died(bare):
    crash = (
        f"import os, {scratch_directory.__module__} as build\n"
        "with build.scratch_directory(): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", crash], check=True)
    with scratch_directory() as in_use:
        assert remove_environments() == 1
        assert [each for each in in_use.parent.iterdir() if each.is_dir()] == [in_use]


def test_system_packages_go_into_a_built_image(bare, tmp_path, docker_client):
    if not docker_client.api.images(BASE_IMAGE):
        skip_unless_in_ci("the base image is missing; run tests/projects/make_base_image.sh")
    test = (
        "import first, subprocess\n\ndef test_hello():\n    subprocess.run('hello', check=True)\n"
    )
    files = {"requirements-test.txt": "first\n", "test_hello.py": test}
    project = write_files(tmp_path / "project", files)
    options = ("--sandbox=docker", "--base-image", BASE_IMAGE, "--apt", "hello")
    done = bare.fix(project, *options)
    assert done.reason == "already_passing", done.result
    image = done.events("sandbox_chosen")[0]["environment"].removeprefix("image ")
    try:
        assert "Building an image" in done.stderr
        assert "Building" not in bare.fix(project, *options).stderr
    finally:
        docker_client.api.remove_image(image)
        base = docker_client.api.inspect_image(BASE_IMAGE)["Id"][-12:]
        for layer in docker_client.api.images(f"repairer-env:{base}-*"):
            docker_client.api.remove_image(layer["Id"])


def member(name, dependencies):
    return f"""
        build-system = {{requires = ["flit_core>=3.4"], build-backend = "flit_core.buildapi"}}
        project = {{name="{name}", version="1", description="", dependencies={dependencies}}}
    """


def test_a_uv_workspace_is_built_whichever_uv_it_asks_for(bare, tmp_path):
    files = {
        "pyproject.toml": """
            [tool.uv]
            required-version = "==0.1.0"
            workspace.members = ["packages/*"]
            sources.shop-core = {workspace = true}
        """,
        "packages/core/pyproject.toml": member("shop-core", []),
        "packages/core/src/shop_core/__init__.py": "LIMIT = 50\n",
        "packages/web/pyproject.toml": member("shop-web", ["shop-core"])
        + "dependency-groups.test = ['first']",
        "packages/web/src/shop_web/__init__.py": "from shop_core import LIMIT\n",
        "packages/web/test_web.py": "import first, shop_web\n\ndef test_it(): shop_web.LIMIT",
    }
    done = bare.fix(make_repo(tmp_path / "project", files))
    assert done.reason == "already_passing", done.result


def test_a_developer_tool_that_cannot_be_installed_does_not_stop_the_build(bare, tmp_path):
    files = {
        "requirements-dev.txt": "first\nsix==0.0.404\n",
        "test_a.py": "import first\n\ndef test_a(): pass\n",
    }
    done = bare.fix(write_files(tmp_path / "project", files))
    assert done.reason == "already_passing", done.result
    assert "requirements-dev.txt` failed" in done.result["warnings"][0]


def test_a_lint_plugin_that_nothing_turns_on_is_left_out(bare, tmp_path):
    test = "import first\n\ndef test_a(pytestconfig):\n"
    test += "    assert not pytestconfig.pluginmanager.has_plugin('flakes')\n"
    files = {"requirements-dev.txt": "first\npytest-flakes\n", "test_a.py": test}
    done = bare.fix(write_files(tmp_path / "project", files))
    assert done.reason == "already_passing", done.result
