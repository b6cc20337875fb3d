"""Recipes for what went from Python, or with it, where no tool or message has a fix.

They follow the porting notes of Python, setuptools and NumPy.
"""

import re
from collections.abc import Iterator
from unittest import TestCase

from repairer.upgrades import ruff_fixes
from repairer.upgrades.recipes import Recipe

# A virtual environment has had no setuptools since Python 3.12, and setuptools has dropped it too.
PKG_RESOURCES = "pkg_resources"
NOSE = "nose"  # It needs `imp`, and gets no new releases.
# These packages ship their previous major version, for code that has not been ported yet.
BUNDLED = {"pydantic": "pydantic.v1"}

_LOAD_SOURCE = """
    def _load_source(name, path):
        loader = importlib.machinery.SourceFileLoader(name, path)
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        module = importlib.util.module_from_spec(spec)
        sys.modules[name] = module
        loader.exec_module(module)
        return module
"""
_FIND_MODULE = """
    def _find_module(name, path=None):
        if path is None:
            spec = importlib.util.find_spec(name)
        else:
            spec = importlib.machinery.PathFinder().find_spec(name, path)
        if spec is None:
            raise ImportError("No module named %r" % name, name=name)
        # Each description ends with the number that `imp` gave to that kind of module.
        if spec.submodule_search_locations:
            return None, list(spec.submodule_search_locations)[0], ("", "", 5)
        if not spec.has_location:
            return None, None, ("", "", 6)
        if spec.origin.endswith(".py"):
            return open(spec.origin), spec.origin, (".py", "r", 1)
        return open(spec.origin, "rb"), spec.origin, (os.path.splitext(spec.origin)[1], "rb", 3)
"""
_LOAD_MODULE = """
    def _load_module(name, file, pathname, description):
        if pathname is None:
            return importlib.import_module(name)
        if os.path.isdir(pathname):
            pathname = os.path.join(pathname, "__init__.py")
        is_source = description[1] != "rb"
        loader = importlib.machinery.SourceFileLoader(name, pathname) if is_source else None
        spec = importlib.util.spec_from_file_location(name, pathname, loader=loader)
        module = importlib.util.module_from_spec(spec)
        sys.modules[name] = module
        spec.loader.exec_module(module)
        return module
"""
_PARSE_HEADER = """
    def _parse_header(line):
        message = email.message.Message()
        message["content-type"] = line
        (value, _), *params = message.get_params()
        return value, {key: email.utils.collapse_rfc2231_value(text) for key, text in params}
"""
_STRTOBOOL = """
    def _strtobool(value):
        if value.lower() in ("y", "yes", "t", "true", "on", "1"):
            return 1
        if value.lower() in ("n", "no", "f", "false", "off", "0"):
            return 0
        raise ValueError("invalid truth value %r" % (value,))
"""
_LOAD_ENTRY_POINT = """
    def _load_entry_point(dist, group, name):
        for point in importlib.metadata.distribution(dist).entry_points:
            if (point.group, point.name) == (group, name):
                return point.load()
        raise ImportError("Entry point %r not found" % ((group, name),))
"""
_PARSE_REQUIREMENTS = """
    def _parse_requirements(text):
        for line in text.splitlines() if isinstance(text, str) else text:
            line = line.partition(" #")[0].strip()
            if line and not line.startswith("#"):
                yield packaging.requirements.Requirement(line)
"""
_WRAP_SOCKET = """
    def _wrap_socket(
        sock, keyfile=None, certfile=None, server_side=False, cert_reqs=None, ssl_version=None,
        ca_certs=None, do_handshake_on_connect=True, suppress_ragged_eofs=True, ciphers=None,
    ):
        # Like the function that this replaces, it does not check the peer's host name.
        context = ssl.SSLContext(ssl_version or ssl.PROTOCOL_TLS)
        context.verify_mode = cert_reqs or ssl.CERT_NONE
        if ca_certs:
            context.load_verify_locations(ca_certs)
        if certfile:
            context.load_cert_chain(certfile, keyfile)
        elif keyfile or server_side:
            raise ValueError("a server or a key needs a certfile")
        if ciphers:
            context.set_ciphers(ciphers)
        return context.wrap_socket(sock, server_side, do_handshake_on_connect, suppress_ragged_eofs)
"""
_RESOURCE = "importlib.resources.files(package).joinpath(path)"
_ENTRY_POINTS = {
    "(group)": "importlib.metadata.entry_points(group=group)",
    "(group, name)": "importlib.metadata.entry_points(group=group, name=name)",
}
_DISTRIBUTION = {
    "(dist).version": "importlib.metadata.version(dist)",
    "(dist)": "importlib.metadata.distribution(dist)",
}
_FINDER = {
    "(name).load_module(module)": "self.find_spec(name).loader.load_module(module)",
    "(name)": "getattr(self.find_spec(name), 'loader', None)",
}

# By the retired name: what follows it in the old code, and the new code. `self` is the receiver.
_FORMS = {
    "cgi.escape": {
        "(s)": "html.escape(s, quote=False)",
        "(s, quote)": "html.escape(s, quote=quote)",
    },
    "cgi.parse_header": {"": _PARSE_HEADER},
    "distutils.dir_util.copy_tree": {"(src, dst)": "shutil.copytree(src, dst, dirs_exist_ok=True)"},
    "distutils.dir_util.mkpath": {"(name)": "os.makedirs(name, exist_ok=True)"},
    "distutils.dir_util.remove_tree": {"(directory)": "shutil.rmtree(directory)"},
    "distutils.file_util.copy_file": {"(src, dst)": "shutil.copy2(src, dst)"},
    "distutils.sysconfig.get_python_inc": {"()": "sysconfig.get_path('include')"},
    "distutils.sysconfig.get_python_lib": {"()": "sysconfig.get_path('purelib')"},
    "distutils.util.strtobool": {"": _STRTOBOOL},
    "imp.find_module": {"": _FIND_MODULE},
    "imp.load_module": {"": _LOAD_MODULE},
    "imp.load_source": {"": _LOAD_SOURCE},
    "numpy.find_common_type": {
        "([a, b], [])": "numpy.result_type(a, b)",
        "(array_types, [])": "numpy.result_type(*array_types)",
    },
    "pkg_resources.EntryPoint.parse": {
        "(src)": "importlib.metadata.EntryPoint(*(s.strip() for s in src.split('=', 1)), group='')"
    },
    "pkg_resources.declare_namespace": {
        "(name)": "__path__ = __import__('pkgutil').extend_path(__path__, name)"
    },
    "pkg_resources.evaluate_marker": {"(text)": "packaging.markers.Marker(text).evaluate()"},
    "pkg_resources.get_distribution": _DISTRIBUTION,
    "pkg_resources.iter_entry_points": _ENTRY_POINTS,
    "pkg_resources.load_entry_point": {"": _LOAD_ENTRY_POINT},
    "pkg_resources.parse_requirements": {"": _PARSE_REQUIREMENTS},
    "pkg_resources.require": {
        old.replace("(dist)", "(dist)[0]"): new for old, new in _DISTRIBUTION.items()
    },
    "pkg_resources.resource_exists": {
        "(package, path)": f"{_RESOURCE}.is_file() or {_RESOURCE}.is_dir()"
    },
    "pkg_resources.resource_isdir": {"(package, path)": f"{_RESOURCE}.is_dir()"},
    "pkg_resources.resource_listdir": {
        "(package, path)": f"[entry.name for entry in {_RESOURCE}.iterdir()]"
    },
    "pkg_resources.resource_filename": {
        "(pkg_resources.Requirement.parse(dist), path)": (
            "str(importlib.metadata.distribution(dist).locate_file(path))"
        ),
        "(package, path)": f"str({_RESOURCE})",
    },
    "pkg_resources.resource_stream": {"(package, path)": f"{_RESOURCE}.open('rb')"},
    "pkg_resources.resource_string": {"(package, path)": f"{_RESOURCE}.read_bytes()"},
    "pkg_resources.working_set": {"": "importlib.metadata.distributions()"},
    "pkg_resources.working_set.add_entry": {"(entry)": "site.addsitedir(entry)"},
    "pkg_resources.working_set.iter_entry_points": _ENTRY_POINTS,
    "ssl.wrap_socket": {"": _WRAP_SOCKET},
    "unittest.findTestCases": {"(module)": "unittest.TestLoader().loadTestsFromModule(module)"},
    "unittest.makeSuite": dict.fromkeys(
        ("(case)", "(case, 'test')"), "unittest.TestLoader().loadTestsFromTestCase(case)"
    ),
    "nose.tools.raises": {"(error)": "with pytest.raises(error): ..."},
    "nose.tools.assert_raises": {"": "pytest.raises"},
    "nose.tools.assert_raises_regex": {"(error, text)": "pytest.raises(error, match=text)"},
    "nose.tools.assert_raises_regexp": {"(error, text)": "pytest.raises(error, match=text)"},
}
_METHOD_FORMS = {
    "_frozen_importlib_external.FileFinder.find_loader": {
        "(name)": "(getattr(self.find_spec(name), 'loader', None), [])"
    },
    "_frozen_importlib_external.FileFinder.find_module": _FINDER,
    "html.parser.HTMLParser.unescape": {"(s)": "html.unescape(s)"},
    "importlib.metadata.EntryPoints.get": {
        "(group)": "self.select(group=group)",
        "(group, default)": "self.select(group=group)",
    },
    "numpy.ndarray.newbyteorder": {
        "()": "self.view(self.dtype.newbyteorder())",
        "(new_order)": "self.view(self.dtype.newbyteorder(new_order))",
    },
    "unittest.case.TestCase.assertDictContainsSubset": {
        "(subset, dictionary)": "self.assertLessEqual(subset.items(), dictionary.items())",
        "(subset, dictionary, msg)": (
            "self.assertLessEqual(subset.items(), dictionary.items(), msg)"
        ),
    },
    "xml.etree.ElementTree.Element.getchildren": {"()": "list(self)"},
    "zipimport.zipimporter.find_module": _FINDER,
}
_OF_DISTRIBUTION = {
    "self.key": "self.name.lower()",
    "self.location": "str(self.locate_file(''))",
    "self.parsed_version": "packaging.version.parse(self.version)",
    "self.project_name": "self.name",
}
_OF_ENTRY_POINT = {
    "self.load(require)": "self.load()",
    "self.module_name": "self.module",
    "self.resolve()": "self.load()",
}
# By the new function: a use of the old one's result, `self`, and the same use of the new one's.
_RESULT_FORMS = {
    "importlib.metadata.EntryPoint": _OF_ENTRY_POINT,
    "importlib.metadata.distribution": _OF_DISTRIBUTION,
    "importlib.metadata.distributions": _OF_DISTRIBUTION,
    "importlib.metadata.entry_points": {
        "next(self)": "next(iter(self))",
        "next(self, default)": "next(iter(self), default)",
        **_OF_ENTRY_POINT,
    },
    "inspect.getfullargspec": {"self.keywords": "self.varkw"},
    "packaging.requirements.Requirement": {"self.project_name": "self.name"},
    "packaging.version.Version": {
        "self.version": "list(self.release)",
        "self.vstring": "str(self)",
    },
    "pytest.raises": {"self.exception": "self.value"},
}
# By the new function: the members of its result that ported code may use. The old had many more.
PORTED_MEMBERS = {
    "importlib.metadata.EntryPoint": "dist extras load module name",
    "importlib.metadata.distribution": "locate_file name version",
    "importlib.metadata.distributions": "locate_file name version",
    "importlib.metadata.entry_points": "dist extras load module name",
    "packaging.requirements.Requirement": "extras marker name specifier url",
}
# The names of nose's assertions, their parameters, and what they assert.
_ASSERTIONS = (
    ("ok_ assert_true", "expr", "expr"),
    ("assert_false", "expr", "not expr"),
    ("eq_ assert_equal assert_equals", "first, second", "first == second"),
    ("assert_dict_equal assert_list_equal assert_set_equal", "first, second", "first == second"),
    ("assert_not_equal assert_not_equals", "first, second", "first != second"),
    ("assert_almost_equal assert_almost_equals", "a, b", "round(abs(a - b), 7) == 0"),
    ("assert_almost_equal assert_almost_equals", "a, b, places", "round(abs(a - b), places) == 0"),
    ("assert_less", "a, b", "a < b"),
    ("assert_less_equal", "a, b", "a <= b"),
    ("assert_greater", "a, b", "a > b"),
    ("assert_greater_equal", "a, b", "a >= b"),
    ("assert_in", "member, container", "member in container"),
    ("assert_not_in", "member, container", "member not in container"),
    ("assert_is", "a, b", "a is b"),
    ("assert_is_not", "a, b", "a is not b"),
    ("assert_is_none", "obj", "obj is None"),
    ("assert_is_not_none", "obj", "obj is not None"),
    ("assert_is_instance", "obj, cls", "isinstance(obj, cls)"),
)


def recipes_for(name: str) -> tuple[Recipe, ...]:
    """Return the recipes for a qualified name. The first that fits a use is the one to apply."""
    owner, _, word = name.rpartition(".")
    found = [Recipe(name + old, new) for old, new in _FORMS.get(name, {}).items()]
    found += [Recipe(f"self.{word}{old}", new) for old, new in _METHOD_FORMS.get(name, {}).items()]
    return (*found, *(_assertions(word) if owner == "nose.tools" else ()))


def result_recipes_for(function: str) -> list[Recipe]:
    """Return the recipes for the uses of a result, after this function has replaced another."""
    return [Recipe(old, new) for old, new in _RESULT_FORMS.get(function, {}).items()]


def _assertions(word: str) -> Iterator[Recipe]:
    # With fewer parameters last, so that `places` is not taken for a message.
    for words, parameters, test in reversed(_ASSERTIONS):
        if word in words.split():
            yield Recipe(f"nose.tools.{word}({parameters})", f"assert {test}")
            yield Recipe(f"nose.tools.{word}({parameters}, msg)", f"assert {test}, msg")
    # nose took them all from a test case.
    method = re.sub(r"_(.)", lambda found: found[1].upper(), word)
    method = ruff_fixes.ask_about_method(f"unittest.{method}") or method
    if word.startswith("assert_") and hasattr(TestCase, method):
        yield Recipe(f"nose.tools.{word}", f"unittest.TestCase().{method}")
