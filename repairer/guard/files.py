"""Classifies files, by path and by content: which are unsafe, tests or test configuration."""

import fnmatch
import re
import sys
from collections.abc import Callable, Collection, Sequence
from enum import Enum, auto
from functools import cache, cached_property

from repairer.guard.inline_tests import InlineTests
from repairer.patch.patch import Files
from repairer.patch.paths import PathProblem, find_path_problem
from repairer.python.source import Source, load_source
from repairer.stops import bad_input
from repairer_sandboxes.manifests import dependency_modules, own_pytest_plugins

_DESCRIPTION_BY_PROBLEM = {
    PathProblem.OUTSIDE: "leaves the project's directory",
    PathProblem.INVALID: "is not a plain relative path",
    PathProblem.IN_GIT_DIR: "is inside .git",
}

_NAME = re.compile(rb"[\w.-]+")

_DEFINES_TESTS = re.compile(rb"^\s*(async )?def test|\(\s*(\w+\.)*\w*TestCase\s*\)", re.MULTILINE)
_OTHER_TESTS = re.compile(rb"#\[(\w+::)*test\]|@Test\b|^\s*(test|it|TEST(_F)?)\(", re.MULTILINE)
_IMPORTS_RUNNER = re.compile(rb"^\s*(import|from)\s+(_?pytest|unittest)\b", re.MULTILINE)
_IMPORTED = re.compile(r"^\s*(?:import|from)\s+(\.|\w+)", re.MULTILINE)
_WORD = re.compile(rb"\w+")
_SOURCE_ROOTS = ("src", "lib", "python")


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
_TEST_DATA = _names("*answer* *case* *expect* *fixture* *input* *output* *result* *sample* *test*")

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


class MentionIndex:
    """Finds which files, among the given paths, mention a word or a file name."""

    def __init__(self, files: Files, paths: Sequence[str]) -> None:
        self._files = files
        self._paths = paths
        self.files_with = cache(self._files_with)

    def mentions_file(self, name: str) -> bool:
        """Return whether any of the files contains this file name.

        This uses an index, because it may be called for every file in the project.
        """
        data = name.encode(errors="replace")
        return data in self._names if _NAME.fullmatch(data) else bool(self.files_with(name))

    def _files_with(self, word: str) -> frozenset[str]:
        data = word.encode(errors="replace")
        whole = re.compile(rb"(?<![\w-])" + re.escape(data) + rb"(?![\w-])")
        texts = ((path, self._files[path]) for path in self._paths)
        return frozenset(path for path, text in texts if data in text and whole.search(text))

    @cached_property
    def _names(self) -> frozenset[bytes]:
        return frozenset(name for path in self._paths for name in _NAME.findall(self._files[path]))


class ProjectFiles:
    """Classifies a project's files as tests, test support, configuration or product code.

    A file is read only when its name is not enough.
    """

    def __init__(
        self,
        files: Files,
        test_files: Collection[str],
        plugin_files: Collection[str],
        test_ids: Collection[str] = (),
    ) -> None:
        self._files = files
        self._collected = frozenset(test_files)
        self._plugins = frozenset(plugin_files)
        self._test_ids = test_ids
        self.inline_tests = cache(self._inline_tests)
        self.role = cache(self._role)
        self.refers_to_tests = cache(self._refers_to_tests)

    def _role(self, path: str) -> FileRole | None:
        """Return how the file affects the tests, or None for product code."""
        if name_of(path).lower() == "conftest.py":
            return FileRole.CONFTEST
        if self.is_test(path) and not self.inline_tests(path):
            return FileRole.TESTS
        if role := settings_role(path, self._is_package(parent_of(path))):
            return role
        if path in self._plugins and not self.ships_plugin(path):
            return FileRole.PYTEST_PLUGIN
        if not self.inline_tests(path) and self.supports_tests(path):
            return FileRole.TEST_SUPPORT
        return None

    def is_test(self, path: str) -> bool:
        """Return whether the runner collected the file, or it looks like a test file."""
        name = name_of(path)
        if path in self._collected or OTHER_TEST.match(name):
            return True
        if not PYTHON_TEST.match(name) or path not in self._files:
            return False
        # `jinja2/tests.py` is product code, though it even defines `test_odd`.
        data = self._files[path]
        checks = name.startswith("test_") or b"assert" in data or b"raises" in data
        return checks and bool(_DEFINES_TESTS.search(data))

    def _inline_tests(self, path: str) -> InlineTests | None:
        """Return the tests of a module that also contains the code that they test.

        Return None if that is uncertain, so that the whole file stays protected.
        """
        if path not in self._collected or path not in self._files or not path.endswith(".py"):
            return None
        if TESTING_WORD.search(name_of(path)) or self.is_in_test_dir(path):
            return None
        source = load_source(self._files[path])
        tests = self.tests_in(path, source)
        is_tested_here = any(map(tests.is_named_by_a_test, tests.subjects))
        if is_tested_here or self._importers(path) or not self._imports_the_project(source):
            return tests if tests.subjects else None
        return None

    def tests_in(self, path: str, source: Source) -> InlineTests:
        """Split one version of a module into its test code and the rest."""
        parts = (test.partition("[")[0].split("::") for test in self._test_ids)
        collected = {p[1] for p in parts if len(p) > 1 and name_of(p[0]) == name_of(path)}
        words = (_WORD.findall(self._files[other]) for other in self._importers(path))
        return InlineTests(source, collected, {word.decode() for each in words for word in each})

    def _importers(self, path: str) -> list[str]:
        """Return the product files that import this module."""
        module = name_of(path.removesuffix(".py").removesuffix("/__init__"))
        imports = re.compile(rb"(?m)^\s*(from|import)\s.*\b%b\b" % re.escape(module.encode()))
        return [p for p in self._in_product.files_with(module) if imports.search(self._files[p])]

    def _imports_the_project(self, source: Source) -> bool:
        modules = {p for path in self._product_code for p in path.removesuffix(".py").split("/")}
        imported = _IMPORTED.findall(source.text)
        return any(name == "." or name in modules for name in imported)

    def is_new_test(self, path: str, data: bytes) -> bool:
        """Return whether a file that a patch creates is a test file."""
        name = name_of(path)
        if not name.endswith(".py"):
            among_tests = SOURCE_CODE.match(name) and self.is_in_test_dir(path)
            return bool(OTHER_TEST.match(name) or (among_tests and _OTHER_TESTS.search(data)))
        placed = PYTHON_TEST.match(name) or self.is_in_test_dir(path)
        return bool(placed and name.lower() != "conftest.py" and _DEFINES_TESTS.search(data))

    def supports_tests(self, path: str) -> bool:
        """Return whether the file is a helper, a fixture or data for the tests."""
        if self.is_in_test_dir(path):
            return True
        if path.endswith(".py"):
            return self._is_helper(path)
        return not SOURCE_CODE.match(name_of(path)) and self._is_test_data(path)

    def works_with_runner(self, path: str) -> bool:
        """Return whether this is product code that may use the test runner, such as a plugin."""
        parts = path.removesuffix(".py").split("/")
        if self.inline_tests(path):
            return self.ships_plugin(path)  # Any import of pytest is there for its tests.
        if path not in self._files:
            return self.ships_plugin(path) or "testing" in parts or self.supports_tests(path)
        return self.ships_plugin(path) or bool(_IMPORTS_RUNNER.search(self._files[path]))

    def shadowed_by(self, path: str, programs: Collection[str] = ()) -> str | None:
        """Return the standard, third-party or test module that this new file would shadow."""
        location, dot, _ = name_of(path).partition(".")
        if not dot or not path.endswith((".py", ".pyc", ".pyw", ".so", ".pyd")):
            return None
        location = parent_of(path) if location == "__init__" else _join(parent_of(path), location)
        directory, module = parent_of(location), name_of(location)
        if not module or not self._is_import_root(directory):
            return None
        if self._is_package(location) or f"{location}.py" in self._files:
            return module if self._is_test_module(module) else None
        reserved = module in RESERVED_MODULES or module.startswith("pytest_")
        taken = reserved or module.lower() in self._dependencies or self._is_test_module(module)
        return module if taken or module in programs else None

    @cached_property
    def in_tests(self) -> MentionIndex:
        return MentionIndex(self._files, self.test_code)

    @cached_property
    def in_plugins(self) -> MentionIndex:
        shared = [p for p in self.test_code if p in self._plugins or name_of(p) == "conftest.py"]
        return MentionIndex(self._files, shared)

    @cached_property
    def test_code(self) -> tuple[str, ...]:
        """The Python test files, their plugins, and all Python files in test directories."""
        return tuple(
            path
            for path in self._files
            if path.endswith(".py")
            and (
                path in self._tests
                or name_of(path) == "conftest.py"
                or (path in self._plugins and not self.ships_plugin(path))
                or self.is_in_test_dir(path)
            )
        )

    def _refers_to_tests(self, name: str, directory: str) -> bool:
        """Return whether a path or an import, written in `directory`, refers to test files."""
        if name in self._files:
            return self.is_test(name) or self.supports_tests(name)
        if name.startswith("."):
            for _ in range(len(name) - len(name.lstrip(".")) - 1):
                directory = parent_of(directory)
            name = _join(directory, name.lstrip(".")).replace("/", ".")
        # The last part of an import may be a name in the module.
        return self._is_test_module(name) or self._is_test_module(name.rpartition(".")[0])

    def _is_test_module(self, module: str) -> bool:
        """Return whether importing this name can only give test code."""
        if not module or module in RESERVED_MODULES:
            return False
        stem = module.replace(".", "/")
        paths = [
            path
            for root in self._import_roots
            for path in (_join(root, f"{stem}.py"), _join(root, f"{stem}/__init__.py"))
            if path in self._files
        ]
        return bool(paths) and all(self.role(p) and not settings_role(p, False) for p in paths)

    def is_in_test_dir(self, path: str) -> bool:
        return any(map(self._is_test_dir, dirs_of(path)))

    def _is_test_dir(self, directory: str) -> bool:
        """Return whether the directory is for tests, using its contents if its name is unclear."""
        name = name_of(directory)
        if TEST_DIR.match(name):
            return True
        if not POSSIBLE_TEST_DIR.match(name):
            return False
        if self._is_package(parent_of(directory)):
            return directory in self._dirs_with_tests
        if name.lower() in ("test", "testing", "testsuite"):
            return True
        if self._is_package(directory) or directory in self._dirs_above_packages:
            # A project called `ab_test` keeps its tests further down, if inside at all.
            return directory in self._dirs_with_tests
        return directory in self._dirs_with_tests or not (
            name.startswith("spec") or directory in self._dirs_above_tests
        )

    def _is_helper(self, path: str) -> bool:
        """Return whether this is a module next to the tests that only they use."""
        directory, name = parent_of(path), name_of(path)
        if directory not in self._dirs_with_tests or path not in self._files:
            return False
        stem = name.removesuffix(".py")
        if not self._test_names.isdisjoint((f"test_{name}", f"{stem}_test.py")):
            return False
        if _IMPORTS_RUNNER.search(self._files[path]):
            if stem in ("testing", "__init__") or self.ships_plugin(path):
                return False
            if b"__main__" in self._files[path]:
                return False  # A script that runs its tests when started.
        elif not TEST_HELPER.match(name):
            return False
        # With no other module in the project, this one must be what the tests are about.
        alone = all(p == path or name_of(p) == "__init__.py" for p in self._product_code)
        return not alone and self._in_product.files_with(stem) <= {path}

    def _is_test_data(self, path: str) -> bool:
        """Return whether the file looks like test data, and product code never mentions it."""
        directory, name = parent_of(path), name_of(path)
        if EXPECTED_OUTPUT.match(name):
            return not self._in_product.mentions_file(name)
        beside_tests = self._dirs_with_tests & {directory, parent_of(directory)}
        if not beside_tests and any(map(self._is_package, dirs_of(path))):
            return False
        # Away from the tests, a file that they load may as well be a schema or a configuration.
        is_beside = bool(beside_tests and directory)
        names = [name] if is_beside or _TEST_DATA.match(name) else []
        for word in (*names, *filter(EXPECTED_DIR.match, directory.split("/"))):
            if self.in_tests.mentions_file(word):
                return not self._in_product.mentions_file(word)
        return False

    def ships_plugin(self, path: str) -> bool:
        """Return whether the file is part of a pytest plugin that the project distributes."""
        dotted = "." + path.removesuffix(".py").replace("/", ".") + "."
        if any(f".{module}." in dotted for module in self._own_plugins):
            return True
        package = next((f for f in reversed(dirs_of(path)) if self._is_package(f)), "")
        return name_of(package).startswith(("pytest_", "_pytest"))

    def _is_package(self, directory: str) -> bool:
        return bool(directory) and f"{directory}/__init__.py" in self._files

    def _is_import_root(self, directory: str) -> bool:
        if directory in self._import_roots:
            return True
        is_project = any(_join(directory, n) in self._files for n in ("pyproject.toml", "setup.py"))
        is_root = is_project or name_of(directory) in _SOURCE_ROOTS
        return is_root and not self._is_package(directory)

    @cached_property
    def _import_roots(self) -> frozenset[str]:
        """The usual roots, and the one that pytest adds above each test's outermost package."""
        roots = {"", *(root for root in _SOURCE_ROOTS if not self._is_package(root))}
        for directory in {*self._dirs_with_tests, *map(parent_of, self._plugins)}:
            while self._is_package(directory):
                directory = parent_of(directory)
            roots.add(directory)
        return frozenset(roots)

    @cached_property
    def _tests(self) -> frozenset[str]:
        return frozenset(filter(self.is_test, self._files))

    @cached_property
    def _test_names(self) -> frozenset[str]:
        return frozenset(map(name_of, self._tests))

    @cached_property
    def _dirs_with_tests(self) -> frozenset[str]:
        return frozenset(map(parent_of, self._tests))

    @cached_property
    def _dirs_above_tests(self) -> frozenset[str]:
        return frozenset(
            above for directory in self._dirs_with_tests for above in dirs_of(directory)
        )

    @cached_property
    def _dirs_above_packages(self) -> frozenset[str]:
        packages = (path for path in self._files if path.endswith("/__init__.py"))
        return frozenset(directory for path in packages for directory in dirs_of(path))

    @cached_property
    def _product_code(self) -> tuple[str, ...]:
        tests = {*self.test_code, *self._tests}
        return tuple(
            path for path in self._files if path not in tests and SOURCE_CODE.match(name_of(path))
        )

    @cached_property
    def _in_product(self) -> MentionIndex:
        return MentionIndex(self._files, self._product_code)

    @cached_property
    def _own_plugins(self) -> frozenset[str]:
        return own_pytest_plugins(self._files)

    @cached_property
    def _dependencies(self) -> frozenset[str]:
        return dependency_modules(self._files)


def _join(directory: str, name: str) -> str:
    return f"{directory}/{name}" if directory else name
