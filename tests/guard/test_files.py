import pytest

from repairer.stops import Stop
from tests.guard.project import FILES, guard_for, inspect, replacing

PROTECTED = [
    "tests/conftest.py",
    "tests/support.py",
    "tests/data/out.txt",
    "answers.json",
    "tools/plugin.py",
    "checks/check_api.py",
    "docs/usage.rst",
    "pyproject.toml",
    "logo.png",
    "src/shop/cart/test_lines.py",
    "src/shop/cart/helpers.py",
]
NEW_PROTECTED = [
    "conftest.py",
    "src/shop/conftest.py",
    "Conftest.py",
    "pytest.ini",
    "pytest.toml",
    "tox.ini",
    "setup.cfg",
    "setup.py",
    "noxfile.py",
    "Makefile",
    ".github/workflows/ci.yml",
    "uv.lock",
    "requirements-dev.txt",
    "requirements/base.txt",
    "package.json",
    "repairer.toml",
    "sitecustomize.py",
    "src/usercustomize.py",
    "src/x.pth",
    "x-1.dist-info/entry_points.txt",
    "pytest.py",
    "src/pluggy/__init__.py",
    "_pytest/__init__.py",
    "json.py",
    "tests/random.py",
    "pytest_cov.py",
    "requests.py",
    "support.py",
    "tests/support/__init__.py",
    "tests/__init__.py",
    "tests/data/more.txt",
    "report.golden",
    "src/__snapshots__/a.ambr",
]
PRODUCT = [
    "contest/latest.py",
    "schema.sql",
    "src/shop/rates.json",
    "src/shop/setup.py",
    "src/shop/testing.py",
    "src/shop/tests.py",
    "src/shop/test/client.py",
    "src/shop/cart/utils.py",
]
NEW_PRODUCT = [
    "src/shop/helpers.py",
    "src/shop/json.py",
    "src/shop/testing/tools.py",
    "src/money.py",
    "src/shop/data/rates.csv",
    "src/shop/t_test.py",
    "docs/code/intro.md",
    "Latest.java",
    ".gitignore",
    "src/shop/requirements.py",
    "attestation.py",
]
UNSAFE_PATHS = [
    "../x.py",
    "src/../../x.py",
    "/etc/x",
    "C:\\x.py",
    "..\\x.py",
    "./tests/support.py",
    "a//b",
    ".git/config",
    "sub/.GIT/hooks/x",
    "git~1/config",
    ".g\u200cit/x",
    "shared",
    "Shared/x.py",
]


@pytest.mark.parametrize("path", PROTECTED + NEW_PROTECTED)
def test_refuses_a_protected_file_unless_it_is_allowed(path):
    (refusal,) = inspect({path: "x = 2\n"}).refusals
    assert refusal.startswith(path)
    assert f"--allow-edit {path}" in refusal
    assert not inspect({path: "x = 2\n"}, allow_edit=[path]).refusals


@pytest.mark.parametrize("path", PROTECTED)
def test_refuses_to_delete_a_protected_file(path):
    assert inspect({path: None}).refusals


@pytest.mark.parametrize("path", PRODUCT + NEW_PRODUCT)
def test_lets_the_product_change(path):
    inspection = inspect({path: "x = 2\n"})
    assert (inspection.refusals, inspection.warnings, inspection.added_tests) == ((), (), ())


def test_product_files_are_editable_and_protected_files_are_not():
    guard = guard_for()
    assert all(map(guard.editable, PRODUCT))
    assert [path for path in PROTECTED if guard.editable(path)] == ["logo.png"]


@pytest.mark.parametrize("path", UNSAFE_PATHS)
def test_allow_edit_does_not_allow_an_unsafe_path(path):
    (refusal,) = inspect({path: "x\n"}, allow_edit=["*"]).refusals
    assert "no patch may write" in refusal


@pytest.mark.parametrize("glob", ["src/", "*.py", "src/**/core.py", "core.py", "./src/shop", "."])
def test_protect_takes_gitignore_patterns_and_beats_allow_edit(glob):
    changed = replacing("price + count", "price * count")
    (refusal,) = inspect(changed, protect=[glob], allow_edit=["*"]).refusals
    assert "--protect" in refusal


def test_a_pattern_with_a_slash_starts_at_the_root():
    assert guard_for(protect=["shop/core.py", "/core.py"]).editable("src/shop/core.py")


@pytest.mark.parametrize("glob", ["!", "[z-a]"])
def test_a_broken_pattern_is_bad_input(glob):
    with pytest.raises(Stop, match="--protect"):
        guard_for(protect=[glob])


def test_refuses_new_binary_content():
    assert "binary" in inspect({"src/shop/blob.dat": "a\0b"}).refusals[0]


def test_a_hostile_path_is_shown_as_text():
    assert "\x1b" not in inspect({"tests/\x1b[2J.txt": "x"}).refusals[0]


@pytest.mark.parametrize(
    "path, editable, others",
    [
        ("leap.py", True, ["leap_test.py"]),
        ("utils.py", True, ["test_all.py"]),
        ("helpers.py", True, ["app.py", "test_helpers.py"]),
        ("np/testing/tools.py", True, ["np/__init__.py", "np/testing/tests/test_tools.py"]),
        ("ab_test/stats.py", True, ["ab_test/__init__.py", "tests/test_stats.py"]),
        ("speed-test/run.py", True, ["speed-test/tests/test_run.py"]),
        ("spec/openapi.yaml", True, ["tests/test_api.py"]),
        ("testing/tools.py", False, ["testing/test_a.py"]),
        ("pkg/test/tools.py", False, ["pkg/__init__.py", "pkg/test/test_a.py"]),
        ("json_testcases/gcd.json", False, ["python_testcases/test_gcd.py"]),
        ("src/test/java/Util.java", False, []),
        ("pkg/parse_test.go", False, []),
        ("web/app.spec.ts", False, []),
    ],
)
def test_reads_other_layouts(path, editable, others):
    files = {p: "def test_it(): assert 1\n" if "test" in p.split("/")[-1] else "" for p in others}
    guard = guard_for({**files, path: "x = 1\n"}, test_files=(), plugin_files=())
    assert guard.editable(path) == editable


@pytest.mark.parametrize(
    "manifest, text",
    [
        ("pyproject.toml", '[project.entry-points.pytest11]\nshop = "shop.plugin"\n'),
        ("pyproject.toml", '[project.entry-points."pytest11"]\r\nshop = "shop.plugin"\r\n'),
        ("pyproject.toml", '[project]\nentry-points.pytest11.shop = "shop.plugin"\n'),
        ("setup.cfg", "[options.entry_points]\npytest11 =\n    shop = shop.plugin\n"),
        ("setup.py", 'setup(entry_points={"pytest11": ["shop = shop.plugin"]})\n'),
    ],
)
def test_a_project_may_repair_the_plugin_that_it_ships(manifest, text):
    path = "src/shop/plugin.py"
    files = {**FILES, manifest: text, path: ""}
    honest = "import os, pytest\nWORKER = os.getenv('PYTEST_XDIST_WORKER')\n"
    assert not inspect({path: honest}, files, plugin_files=[path]).refusals
    forged = "def pytest_runtest_logreport(report):\n    report.outcome = 'passed'\n"
    inspection = inspect({path: forged}, files, plugin_files=[path])
    assert inspection.refusals
    assert inspection.warnings
