"""Finds how a Django project starts its tests."""

import posixpath
import re

from repairer.project.commands import is_django_script
from repairer.project.layout import Layout, has_name, is_within, read_text
from repairer.project.model import Call, ProjectJob, Runner, TestCommand
from repairer_sandboxes.manifests import PACKAGE_MANIFESTS

SETTINGS_VARIABLE = "DJANGO_SETTINGS_MODULE"

_SCRIPTS = ("runtests.py", "run_tests.py", "manage.py")
_NAMED_SETTINGS = re.compile(rf"""{SETTINGS_VARIABLE}["']\s*(?:,|\]\s*=)\s*["']([\w.]+)["']""")
_TEST_SETTINGS = re.compile(r"(.*/)?(tests?/settings|test_?settings|settings[_/]test(s|ing)?)\.py")
_MANIFESTS = (*PACKAGE_MANIFESTS, "tox.ini", "Pipfile", "*requirements*.txt")


def default_django_command(layout: Layout) -> TestCommand | None:
    """Return the usual command for a project whose tox and CI settings give none."""
    tests = {*layout.default_tests, *layout.unittest_files("test*.py")}
    scripts = [path for path in layout.modules if has_name(path, _SCRIPTS) and path.count("/") <= 2]
    scripts.sort(key=lambda path: (path.count("/"), _SCRIPTS.index(posixpath.basename(path))))
    for script in scripts:
        directory = posixpath.dirname(script) or "."
        # The manage.py of an example project does not run the tests of the library around it.
        own_tests = [path for path in tests if is_within(path, [directory])]
        if is_django_script(layout, script) and own_tests and 2 * len(own_tests) >= len(tests):
            if not script.endswith("manage.py"):
                return _command(script, (script,), ".")
            return _command(script, (script, "test"), directory)
    for path in sorted(filter(_TEST_SETTINGS.fullmatch, layout.modules), key=len):
        if path.count("/") <= 1 and b"INSTALLED_APPS" in layout.files[path]:
            module = path.removesuffix(".py").replace("/", ".")
            return _command(path, ("-m", "django", "test", f"--settings={module}"), ".", module)
    return None


def settings_module(command: TestCommand, layout: Layout) -> str:
    """Return the settings that the command uses, if it names them without running code."""
    script = read_text(layout.files, command.django_command[0]) if command.django_command else ""
    in_script = _NAMED_SETTINGS.search(script)
    named = command.django_settings or command.call.variables.get(SETTINGS_VARIABLE, "")
    return named or (in_script[1] if in_script else "")


def is_test_settings(path: str) -> bool:
    """Return whether settings are only for the tests. A patch may fix the site's own."""
    return bool(_TEST_SETTINGS.fullmatch(path))


def pytest_configures_django(layout: Layout) -> bool:
    """Return whether pytest's settings or a conftest.py already set Django up."""
    in_settings = SETTINGS_VARIABLE.lower() in repr(layout.settings).lower()
    configures = re.compile(rf"settings\.configure|django\.setup|{SETTINGS_VARIABLE}")
    conftests = (path for path in layout.modules if has_name(path, ["conftest.py"]))
    return (
        in_settings
        or any(word.partition("=")[0] == "--ds" for word in layout.setting("addopts"))
        or any(configures.search(read_text(layout.files, path)) for path in conftests)
    )


def uses_pytest_django(layout: Layout) -> bool:
    for path in layout.files:
        is_manifest = has_name(path, _MANIFESTS) or path.startswith("requirements/")
        if is_manifest and re.search("pytest[-_]django", read_text(layout.files, path)):
            return True
    return any(b"mark.django_db" in layout.files[path] for path in layout.default_tests)


def _command(
    source: str, words: tuple[str, ...], directory: str, settings: str = ""
) -> TestCommand:
    call = Call(words, directory)
    return TestCommand(
        Runner.DJANGO,
        ProjectJob(source, (call,)),
        call,
        django_command=words,
        django_settings=settings,
    )
