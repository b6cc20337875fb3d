"""Classifies a file by its path alone: unsafe paths, settings files and user patterns."""

import fnmatch
import re
import sys
from collections.abc import Callable, Collection, Sequence

from repairer.patch.paths import PathProblem, find_path_problem
from repairer.stops import bad_input

_DESCRIPTION_BY_PROBLEM = {
    PathProblem.OUTSIDE: "leaves the project's directory",
    PathProblem.INVALID: "is not a plain relative path",
    PathProblem.IN_GIT_DIR: "is inside .git",
}


# Paths that no patch may write, and the user's own patterns.


def escape(path: str, links: Collection[str]) -> str | None:
    """How writing here would reach beyond the project's files. `links` are in lower case."""
    if problem := find_path_problem(path):
        return _DESCRIPTION_BY_PROBLEM[problem]
    if any(prefix.lower() in links for prefix in (path, *dirs_of(path))):
        return "is at or behind a symbolic link"
    return None


def dirs_of(path: str) -> list[str]:
    """The folders that hold the path, innermost first, without the root."""
    directories = []
    while path := parent_of(path):
        directories.append(path)
    return directories


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def matcher(globs: Sequence[str], option: str) -> Callable[[str], bool]:
    """Matches paths as a .gitignore with these lines would."""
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


# What a file's name alone says about its job.


def _names(patterns: str, flags: int = re.IGNORECASE) -> re.Pattern[str]:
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
    flags=0,  # `Latest.java` is no test.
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
PERHAPS_TEST_DIR = _names(
    "test testing testsuite* *testcases test[_-]* tests[_-]* *[_-]test *[_-]tests spec specs e2e"
)
EXPECTED_DIR = _names("expected expected[_-]* golden goldens snapshots fixtures cassettes")

_SETTINGS = {
    "holds the test runner's settings": _names(
        "pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini tox.toml setup.cfg .coveragerc "
        "jest.config.* jest.setup.* vitest.config.* vitest.setup.* .mocharc* karma.conf.* .rspec "
        "playwright.config.* phpunit.xml* nextest.toml"
    ),
    "holds a linter's or a type checker's settings": _names(
        "mypy.ini .mypy.ini ruff.toml .ruff.toml .flake8 pylintrc .pylintrc pyrightconfig.json "
        "ty.toml pyrefly.toml .isort.cfg .bandit .style.yapf .pycodestyle .eslintrc* .eslintignore "
        "eslint.config.* tsconfig*.json jsconfig.json biome.json* .prettierrc* .prettierignore "
        "clippy.toml .clippy.toml rustfmt.toml .rustfmt.toml .golangci.* staticcheck.conf "
        ".clang-tidy .clang-format checkstyle*.xml .rubocop*.yml .shellcheckrc .editorconfig"
    ),
    "holds repairer's own settings": _names("repairer.toml .repairer.toml"),
    "is a dependency manifest or lock file": _names(
        "pyproject.toml *requirements*.txt *requirements*.in constraints*.txt Pipfile *.lock "
        "pylock*.toml uv.toml pixi.toml environment.y*ml .python-version package.json .npmrc "
        "package-lock.json npm-shrinkwrap.json pnpm-*.yaml Cargo.toml go.mod go.sum go.work "
        "Gemfile *.gemspec composer.json pom.xml *.csproj mix.exs .gitmodules "
        "rust-toolchain* .yarnrc* .nvmrc deno.json* bun.lockb conanfile.* vcpkg.json"
    ),
    "builds the project or starts its tests": _names(
        "Makefile GNUmakefile Makefile.am Makefile.in *.mk CMakeLists.txt meson.build configure "
        "configure.ac BUILD.bazel *.gradle *.gradle.kts gradlew justfile Taskfile.y*ml Rakefile "
        "MANIFEST.in hatch.toml hatch_build.py noxfile.py toxfile.py Dockerfile Dockerfile.* "
        "docker-compose*.y*ml compose.y*ml run*tests.sh run*test.sh test.sh tests.sh runtests "
        ".gitlab-ci.yml .travis.yml azure-pipelines.yml appveyor.yml .appveyor.yml Jenkinsfile "
        "CMakePresets.json *.cmake build.xml gradle.properties babel.config.* .babelrc "
        "vite.config.* bitbucket-pipelines.yml .cirrus.yml .drone.yml .pre-commit-config.yaml"
    ),
    "runs when Python starts, before the tests": _names("*.pth *.egg-link pyvenv.cfg"),
}
# Inside a package these are ordinary modules.
_SCRIPTS = _names("setup.py runtests.py run_tests.py run-tests.py manage.py build.rs")
_SETTINGS_DIRS = {
    "belongs to the project's CI": _names(".github .circleci .buildkite .gitlab .ci .cargo"),
    "is package metadata, from which pytest loads plugins": _names("*.dist-info *.egg-info"),
    "belongs to an installed environment or a cache": _names(
        "site-packages node_modules .venv .tox .nox __pycache__ .pytest_cache"
    ),
}

RUNNER_MODULES = frozenset({"pytest", "_pytest", "pluggy", "xdist", "nose", "nose2"})
STARTUP_MODULES = frozenset({"sitecustomize", "usercustomize"})
RESERVED_MODULES = frozenset(
    {*RUNNER_MODULES, *STARTUP_MODULES, *sys.stdlib_module_names}
    | {"py", "iniconfig", "packaging", "pygments", "tomli", "exceptiongroup", "colorama"}
    | {"attr", "toml", "execnet", "coverage", "hypothesis", "mock", "typing_extensions"}
    # The tests may run on a newer Python than ours.
    | {"annotationlib", "compression"}
)


def settings_role(path: str, in_package: bool) -> str | None:
    """How the file sets up, builds or starts the tests, if it does."""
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
        return "builds the project or starts its tests"
    if directories[-1:] == ["requirements"] and name.endswith((".txt", ".in")):
        return "is a dependency manifest or lock file"
    if name.removesuffix(".py") in STARTUP_MODULES:
        return "runs when Python starts, before the tests"
    return None
