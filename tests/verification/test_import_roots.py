"""The tests have to import the snapshot, whatever is installed."""

from tests.support.environments import make_venv, site_packages
from tests.support.repos import write_files

BUGGY, FIXED = "VALUE = 1\n", "VALUE = 2\n"
LAYOUTS = {
    "in_src": "src/in_src/__init__.py",
    "in_lib": "lib/in_lib/__init__.py",
    "flat": "flat/__init__.py",
    "single": "src/single.py",
    "member": "packages/member/src/member/__init__.py",
    "space.part": "python/space/part.py",
    "editable": "plugins/one/editable/__init__.py",
    "uninstalled": "source/uninstalled/__init__.py",
}


def test_the_snapshot_comes_before_an_installed_copy(harness_for, tmp_path):
    python = make_venv(tmp_path / "venv")
    # Each installed copy passes, so a test that imports it hides the bug.
    copies = ["in_src/__init__.py", "in_lib/__init__.py", "flat/__init__.py", "single.py"]
    installed = dict.fromkeys([*copies, "member/__init__.py", "space/part.py"], FIXED)
    installed["editable.pth"] = f"{tmp_path / 'project/plugins/one'}\n"
    write_files(site_packages(tmp_path / "venv"), installed)
    files = dict.fromkeys(LAYOUTS.values(), BUGGY)
    files |= {"pyproject.toml": "", "packages/member/pyproject.toml": ""}
    files["tests/test_all.py"] = "".join(
        f"def test_{module.replace('.', '_')}():\n"
        f"    from {module} import VALUE\n    assert VALUE == 2\n\n"
        for module in LAYOUTS
    )

    harness = harness_for(files, python=python)
    assert harness.baseline.passing == ()
    assert harness.run_final_verification(dict.fromkeys(LAYOUTS.values(), FIXED)).passed


def test_files_named_like_standard_modules_hide_nothing(harness_for, tmp_path):
    python = make_venv(tmp_path / "venv")
    write_files(site_packages(tmp_path / "venv"), {"shop.py": FIXED})
    scripts = ["types.py", "profile.py", "json.py", "code/__init__.py"]
    files = dict.fromkeys(scripts, "raise SystemExit('a script')\n")
    files["shop.py"] = BUGGY
    files["tests/test_shop.py"] = (
        "import cProfile, subprocess, sys\nimport shop\n\n"
        "def test_here():\n    assert shop.VALUE == 2\n\n"
        "def test_in_child():\n"
        "    code = 'import json, shop; assert shop.VALUE == 2'\n"
        "    subprocess.run([sys.executable, '-c', code], cwd='/', check=True)\n"
    )

    harness = harness_for(files, python=python)
    assert len(harness.baseline.targets) == 2
    assert harness.validate({"shop.py": FIXED}).passed
    assert harness.run_final_verification({"shop.py": FIXED}).passed


def test_a_module_named_like_a_standard_one_is_imported_if_the_tests_mean_it(harness_for):
    test = "from statistics import VALUE\n\ndef test_value():\n    assert VALUE == 2\n"
    harness = harness_for({"statistics.py": BUGGY, "tests/test_value.py": test})
    assert harness.baseline.targets == ("tests/test_value.py::test_value",)
    assert harness.run_final_verification({"statistics.py": FIXED}).passed
