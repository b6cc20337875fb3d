"""Classifies a file by its path alone: unsafe paths, tests, settings and user patterns."""

import fnmatch
import re
import sys
from collections.abc import Callable, Collection, Sequence
from enum import Enum, auto

from repairer.patch.paths import PathProblem, find_path_problem
from repairer.stops import bad_input

_DESCRIPTION_BY_PROBLEM = {
    PathProblem.OUTSIDE: "leaves the project's directory",
    PathProblem.INVALID: "is not a plain relative path",
    PathProblem.IN_GIT_DIR: "is inside .git",
}


class FileRole(Enum):
    """How a file affects the tests. A file with any role is protected."""

    TESTS = auto()
    TEST_SUPPORT = auto()
    CONFTEST = auto()
    PYTEST_PLUGIN = auto()
    RUNNER_SETTINGS = auto()
    LINTER_SETTINGS = auto()
    REPAIRER_SETTINGS = auto()
    MANIFEST = auto()
    BUILD_SCRIPT = auto()
    STARTUP_HOOK = auto()
    CI = auto()
    PACKAGE_METADATA = auto()
    ENVIRONMENT = auto()
    NAMED_BY_COMMAND = auto()


def unsafe_path_reason(path: str, links: Collection[str]) -> str | None:
    """Return why writing here could reach outside the project's files, or None if it cannot.

    `links` holds the paths of the project's symbolic links, in lower case.
    """
    if problem := find_path_problem(path):
        return _DESCRIPTION_BY_PROBLEM[problem]
    if any(prefix.lower() in links for prefix in (path, *dirs_of(path))):
        return "is at or behind a symbolic link"
    return None


def dirs_of(path: str) -> list[str]:
    """Return the directories that contain the path, innermost first, without the root."""
    directories = []
    while path := parent_of(path):
        directories.append(path)
    return directories


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def glob_matcher(globs: Sequence[str], option: str) -> Callable[[str], bool]:
    """Return a predicate that matches paths as a .gitignore with these lines would."""
    if not globs:
        return lambda path: False
    from pathspec import GitIgnoreSpec

    lines = [re.sub(r"^\./?$", "*", re.sub(r"^\./(?=.)", "/", glob)) for glob in globs]
    try:
        return GitIgnoreSpec.from_lines(lines).match_file
    except (ValueError, re.error):
        raise bad_input(
            f"{option} cannot read {' '.join(map(repr, globs))}; write each pattern as in a "
            ".gitignore, such as 'tests/' or '*.json'."
        ) from None


def _names(patterns: str, flags: int = re.IGNORECASE) -> re.Pattern[str]:
    """Compile space-separated glob patterns into one regular expression."""
    # Case is ignored by default because the file systems of macOS and Windows ignore it.
    return re.compile("|".join(map(fnmatch.translate, patterns.split())), flags)


PYTHON_TEST = _names("test_*.py *_test.py *_tests.py tests.py")
TESTING_WORD = re.compile(r"(^|[_-])((conf|unit)?test|check|spec)s?[_.-]|^test", re.IGNORECASE)
OTHER_TEST = _names(
    "*_test.go *_test.rs tests.rs *.test.[jt]s *.test.[jt]sx *.test.[cm][jt]s *.spec.[jt]s "
    "*.spec.[jt]sx *.spec.[cm][jt]s test.js *_spec.rb *_test.rb test_*.rb *_test.exs *_test.dart "
    "test_*.c test_*.cc test_*.cpp *_test.c *_test.cc *_test.cpp *_unittest.cc test.c tests.c "
    "*Test.java *Tests.java *Test.kt *Tests.cs *Test.php *Tests.swift *.bats *.feature *.doctest "
    "test_*.h *_tests.c test-*.c test-*.js test.[cm]js *_test.[jt]s *[a-z]IT.java",
    flags=0,  # Case matters: `Latest.java` is not a test.
)
TEST_HELPER = _names(
    "*helper*.py *fixture*.py factories.py support.py *testutil*.py *testdata*.py fakes.py "
    "mocks.py expected*.py"
)
SOURCE_CODE = _names(
    "*.py *.pyi *.pyx *.pxd *.c *.h *.cxx *.hh *.cc *.cpp *.hpp *.rs *.go *.java *.kt "
    "*.scala *.cs *.rb *.php *.[jt]s *.[jt]sx *.[cm][jt]s *.swift *.ex *.dart *.sh *.lua *.pl"
)
IGNORE_LIST = _names(".gitignore .ignore")
PROSE = _names("*.rst *.md *.txt")
EXPECTED_OUTPUT = _names(
    "*.snap *.ambr *.golden *.golden.* *.expected *.expected.* *.approved.* *.stdout *.stderr "
    "expected expected[._-]* *[_-]expected.* golden[._-]* *[_-]golden.*"
)

TEST_DIR = _names(
    "tests _tests __tests__ __mocks__ __snapshots__ __fixtures__ testdata test[_-]data unittests"
)
# These also name product code, as in `django/test` and `numpy/testing`.
POSSIBLE_TEST_DIR = _names(
    "test testing testsuite* *testcases test[_-]* tests[_-]* *[_-]test *[_-]tests spec specs e2e"
)
EXPECTED_DIR = _names("expected expected[_-]* golden goldens snapshots fixtures cassettes")

_SETTINGS = {
    FileRole.RUNNER_SETTINGS: _names(
        "pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini tox.toml setup.cfg .coveragerc "
        "jest.config.* jest.setup.* vitest.config.* vitest.setup.* .mocharc* karma.conf.* .rspec "
        "playwright.config.* phpunit.xml* nextest.toml"
    ),
    FileRole.LINTER_SETTINGS: _names(
        "mypy.ini .mypy.ini ruff.toml .ruff.toml .flake8 pylintrc .pylintrc pyrightconfig.json "
        "ty.toml pyrefly.toml .isort.cfg .bandit .style.yapf .pycodestyle .eslintrc* .eslintignore "
        "eslint.config.* tsconfig*.json jsconfig.json biome.json* .prettierrc* .prettierignore "
        "clippy.toml .clippy.toml rustfmt.toml .rustfmt.toml .golangci.* staticcheck.conf "
        ".clang-tidy .clang-format checkstyle*.xml .rubocop*.yml .shellcheckrc .editorconfig"
    ),
    FileRole.REPAIRER_SETTINGS: _names("repairer.toml .repairer.toml"),
    FileRole.MANIFEST: _names(
        "pyproject.toml *requirements*.txt *requirements*.in constraints*.txt Pipfile *.lock "
        "pylock*.toml uv.toml pixi.toml environment.y*ml .python-version package.json .npmrc "
        "package-lock.json npm-shrinkwrap.json pnpm-*.yaml Cargo.toml go.mod go.sum go.work "
        "Gemfile *.gemspec composer.json pom.xml *.csproj mix.exs .gitmodules "
        "rust-toolchain* .yarnrc* .nvmrc deno.json* bun.lockb conanfile.* vcpkg.json"
    ),
    FileRole.BUILD_SCRIPT: _names(
        "Makefile GNUmakefile Makefile.am Makefile.in *.mk CMakeLists.txt meson.build configure "
        "configure.ac BUILD.bazel *.gradle *.gradle.kts gradlew justfile Taskfile.y*ml Rakefile "
        "MANIFEST.in hatch.toml hatch_build.py noxfile.py toxfile.py Dockerfile Dockerfile.* "
        "docker-compose*.y*ml compose.y*ml run*tests.sh run*test.sh test.sh tests.sh runtests "
        ".gitlab-ci.yml .travis.yml azure-pipelines.yml appveyor.yml .appveyor.yml Jenkinsfile "
        "CMakePresets.json *.cmake build.xml gradle.properties babel.config.* .babelrc "
        "vite.config.* bitbucket-pipelines.yml .cirrus.yml .drone.yml .pre-commit-config.yaml"
    ),
    FileRole.STARTUP_HOOK: _names("*.pth *.egg-link pyvenv.cfg"),
}
# Inside a package these are ordinary modules.
_SCRIPTS = _names("setup.py runtests.py run_tests.py run-tests.py manage.py build.rs")
_SETTINGS_DIRS = {
    FileRole.CI: _names(".github .circleci .buildkite .gitlab .ci .cargo"),
    FileRole.PACKAGE_METADATA: _names("*.dist-info *.egg-info"),
    FileRole.ENVIRONMENT: _names(
        "site-packages node_modules .venv .tox .nox __pycache__ .pytest_cache"
    ),
}

RUNNER_MODULES = frozenset({"pytest", "_pytest", "pluggy", "xdist", "nose", "nose2"})
_STARTUP_MODULES = frozenset({"sitecustomize", "usercustomize"})
RESERVED_MODULES = frozenset(
    {*RUNNER_MODULES, *_STARTUP_MODULES, *sys.stdlib_module_names}
    | {"py", "iniconfig", "packaging", "pygments", "tomli", "exceptiongroup", "colorama"}
    | {"attr", "toml", "execnet", "coverage", "hypothesis", "mock", "typing_extensions"}
    # The tests may run on a newer Python than ours.
    | {"annotationlib", "compression"}
)


def settings_role(path: str, in_package: bool) -> FileRole | None:
    """Return the role of a file that configures, builds or starts the tests; otherwise None."""
    *directories, name = path.split("/")
    for role, pattern in _SETTINGS.items():
        if pattern.match(name):
            return role
    for role, pattern in _SETTINGS_DIRS.items():
        if any(map(pattern.match, directories)):
            return role
    if in_package:
        return None
    if _SCRIPTS.match(name):
        return FileRole.BUILD_SCRIPT
    if directories[-1:] == ["requirements"] and name.endswith((".txt", ".in")):
        return FileRole.MANIFEST
    if name.removesuffix(".py") in _STARTUP_MODULES:
        return FileRole.STARTUP_HOOK
    return None
