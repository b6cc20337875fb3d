import sysconfig

import pytest

from repairer.record.events import Stage
from repairer.verification.execution import TestMode
from tests.support.messages_server import submit
from tests.support.repos import make_repo
from tests.verification.helpers import open_harness

SPEEDUPS = """\
#include <Python.h>

static PyObject *twice(PyObject *self, PyObject *number)
{
    return PyLong_FromLong(PyLong_AsLong(number) * 3);
}

static PyMethodDef methods[] = {{"twice", twice, METH_O, NULL}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_speedups", NULL, -1, methods};

PyMODINIT_FUNC PyInit__speedups(void) { return PyModule_Create(&module); }
"""
MATHS = (
    "from _speedups import twice\n\n\ndef four_times(number):\n    return twice(twice(number))\n"
)
FILES = {
    "_speedups.c": SPEEDUPS,
    "maths.py": MATHS,
    "test_maths.py": "import maths\n\ndef test_it():\n    assert maths.four_times(1) == 4\n",
}
BUILD = f"gcc -shared -fPIC -I{sysconfig.get_path('include')} -o _speedups.so _speedups.c"
MENDED = {"_speedups.c": SPEEDUPS.replace("* 3", "* 2")}


def test_an_extension_is_built_for_each_edit_to_it(tmp_path, lean_python, quickest_sandbox, needs):
    needs("gcc")
    with open_harness(tmp_path, FILES, lean_python, quickest_sandbox, build_cmd=BUILD) as harness:
        assert "9 == 4" in harness.run.state.baseline.critique.text
        assert harness.validate(MENDED, TestMode.FAIL_FAST).passed
        # The snapshot's own binary is back, and an edit to Python keeps the fast path.
        other = harness.validate(
            {"maths.py": MATHS.replace("(number))", "(number + 1))")}, TestMode.FAIL_FAST
        )
        assert "18 == 4" in other.critique.text
        assert other.stages[-1].detail == "screened, warm"
        broken = harness.validate({"_speedups.c": SPEEDUPS.replace("* 3)", "* 2")})
        assert broken.failed_stage is Stage.COMPILES
        assert "_speedups.c:5" in broken.critique.text
        assert harness.run_final_verification(MENDED).passed


SETUPTOOLS = {
    "setup.py": """\
from setuptools import Extension, setup

extension = Extension("fast._speedups", ["fast/_speedups.c"], optional=True)
setup(name="fast", version="1", packages=["fast"], ext_modules=[extension])
"""
}
MESON = {
    "pyproject.toml": """\
build-system = {requires = ["meson-python"], build-backend = "mesonpy"}
project = {name = "fast", version = "1"}
""",
    "meson.build": """\
project('fast', 'c')
python = import('python').find_installation(pure: false)
python.install_sources('fast/__init__.py', subdir: 'fast')
python.extension_module('_speedups', 'fast/_speedups.c', subdir: 'fast', install: true)
python.install_sources('fast/__init__.py', subdir: 'only_in_the_wheel')
""",
}
SKIPS_UNBUILT = {
    "fast/__init__.py": "",
    "fast/_speedups.c": SPEEDUPS,
    "test_fast.py": """\
import pytest

def test_python():
    import fast

def test_compiled():
    assert pytest.importorskip("fast._speedups").twice(2) == 4
""",
}


@pytest.mark.parametrize(
    ("manifests", "options"),
    [(SETUPTOOLS, {}), (MESON, {"python": None})],
    ids=["setuptools-in-a-named-environment", "meson-in-a-built-environment"],
)
def test_a_declared_extension_is_built_and_repaired(
    manifests, options, fix_here, tmp_path, needs, monkeypatch
):
    needs("gcc")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    project = make_repo(tmp_path / "project", SKIPS_UNBUILT | manifests)
    done, _ = fix_here(project, [submit("fast/_speedups.c", "* 3", "* 2")], **options)
    assert b"* 2" in done.patch
    phases = [event["phase"] for event in done.events("phase_started")]
    assert phases[1:5] == ["sandbox", "environment", "sandbox", "baseline"]


def test_tests_that_skip_for_want_of_a_build_are_not_already_passing(repairer, tmp_path):
    project = make_repo(tmp_path / "project", SKIPS_UNBUILT | SETUPTOOLS)
    done = repairer.fix(project, env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": ""})
    assert done.reason == "environment_broken"
    assert "test_fast.py::test_compiled" in done.result["message"]
    assert "could not be built" in done.stderr
