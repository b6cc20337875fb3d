import sysconfig

from repairer.record.verdict import Rung
from repairer.verify.trial import Care
from tests.verify.rig import judging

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
    with judging(tmp_path, FILES, lean_python, quickest_sandbox, build_cmd=BUILD) as judge:
        assert "9 == 4" in judge.run.state.baseline.critique.text
        assert judge.climb(MENDED, Care.SCREEN).passed
        # The snapshot's own binary is back, and an edit to Python keeps the fast path.
        other = judge.climb({"maths.py": MATHS.replace("(number))", "(number + 1))")}, Care.SCREEN)
        assert "18 == 4" in other.critique.text
        assert other.checks[-1].detail == "screened, warm"
        broken = judge.climb({"_speedups.c": SPEEDUPS.replace("* 3)", "* 2")})
        assert broken.failed_rung is Rung.COMPILES
        assert "_speedups.c:5" in broken.critique.text
        assert judge.confirm(MENDED).passed
