import socket
import ssl
import sys

import pytest

from repairer.upgrades import django_fixes, in_sandbox
from repairer.upgrades.faults import Fault, Kind
from repairer.upgrades.porting import _FORMS, recipes_for
from repairer.upgrades.replacements import Basis, Replacement
from repairer.upgrades.rewriting import rewrite
from repairer.upgrades.shared_results import unadapted_places
from tests.support.repos import write_files


def ported(name, text, kind=Kind.NAME):
    fault = Fault(kind, name, classes=(name.rpartition(".")[0],))
    replacement = Replacement(fault, "", Basis.PORTED, recipes=recipes_for(name))
    return rewrite({"app.py": text.encode()}, "app.py", replacement, [])


EQ = "from nose.tools import eq_\n"
LONG = "a" * 40


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (
            "pkg_resources.get_distribution",
            "import pkg_resources\nv = pkg_resources.get_distribution('a').version\n",
            "import importlib.metadata\nv = importlib.metadata.version('a')\n",
        ),
        (
            "pkg_resources.get_distribution",
            "from pkg_resources import get_distribution\nversion = get_distribution(a).version\n",
            "import importlib.metadata\nversion = importlib.metadata.version(a)\n",
        ),
        (
            "pkg_resources.resource_stream",
            "from pkg_resources import resource_stream as s\ns(__name__, 'a' + b).read()\n",
            "from importlib.resources import files\n"
            "files(__name__).joinpath('a' + b).open('rb').read()\n",
        ),
        (
            "pkg_resources.require",
            "import pkg_resources\nv = pkg_resources.require('a')[0].version\n",
            "import importlib.metadata\nv = importlib.metadata.version('a')\n",
        ),
        (
            "pkg_resources.get_distribution",
            "import pkg_resources\nd = pkg_resources.get_distribution('a')\nd.location, e.key\n",
            "import importlib.metadata\nd = importlib.metadata.distribution('a')\n"
            "str(d.locate_file('')), e.key\n",
        ),
        (
            "pkg_resources.iter_entry_points",
            "from pkg_resources import iter_entry_points as f\n"
            "all = f(g)\n[p.resolve() for p in all], next(f(g, n)), max(f(g))\n",
            "from importlib.metadata import entry_points\nall = entry_points(group=g)\n"
            "[p.load() for p in all], next(iter(entry_points(group=g, name=n))), "
            "max(entry_points(group=g))\n",
        ),
        (
            "pkg_resources.resource_filename",
            "from pkg_resources import *\nresource_filename(Requirement.parse('a'), b)\n",
            "from importlib.metadata import distribution\nfrom pkg_resources import *\n"
            "str(distribution('a').locate_file(b))\n",
        ),
        (
            "unittest.makeSuite",
            "import unittest\nunittest.makeSuite(A, 'test'), unittest.makeSuite(A, 'check')\n",
            "import unittest\n"
            "unittest.TestLoader().loadTestsFromTestCase(A), unittest.makeSuite(A, 'check')\n",
        ),
        (
            "pkg_resources.declare_namespace",
            "__import__('pkg_resources').declare_namespace(__name__)\n",
            "__path__ = __import__('pkgutil').extend_path(__path__, __name__)\n",
        ),
        (
            "cgi.escape",
            "import cgi\nx = cgi.escape(a), cgi.escape(b, quote=True)\n",
            "import html\nx = html.escape(a, quote=False), html.escape(b, quote=True)\n",
        ),
        (
            "nose.tools.eq_",
            f"{EQ}eq_(a or b, c < d, msg='m')\n",
            "assert (a or b) == (c < d), 'm'\n",
        ),
        ("nose.tools.eq_", f"{EQ}eq_(a,  # Why.\n    '#')\n", "# Why.\nassert a == '#'\n"),
        (
            "nose.tools.eq_",
            f"{EQ}eq_({LONG},\n    {LONG})\n",
            f"assert (\n    {LONG}\n    == {LONG}\n)\n",
        ),
        (
            "nose.tools.assert_almost_equal",
            "from nose import tools\ntools.assert_almost_equal(a, b - c, 2)\n",
            "assert round(abs(a - (b - c)), 2) == 0\n",
        ),
        (
            "nose.tools.assert_raises",
            "from nose.tools import assert_raises\nwith assert_raises(E) as c: f()\nc.exception\n",
            "import pytest\nwith pytest.raises(E) as c: f()\nc.value\n",
        ),
        (
            "nose.tools.raises",
            "from nose.tools import raises\n"
            "@raises(E)\ndef t():\n  'Doc.'\n  f('''\n''')\n\n  g()\n",
            "import pytest\n"
            "def t():\n  'Doc.'\n  with pytest.raises(E):\n    f('''\n''')\n\n    g()\n",
        ),
    ],
)
def test_a_use_is_written_in_its_new_form(name, before, after):
    assert ported(name, before).data.decode() == after


@pytest.mark.parametrize("use", ["eq_(*pair)", "check = eq_", "f(lambda: eq_(a, b))"])
def test_a_use_that_no_recipe_fits_is_listed_and_keeps_its_import(use):
    result = ported("nose.tools.eq_", f"{EQ}{use}\neq_(a, b)\n")
    assert (result.data.decode(), result.left) == (f"{EQ}{use}\nassert a == b\n", [2])


def test_an_object_that_only_served_the_old_method_goes_too():
    before = "from html.parser import HTMLParser\ndef f(s):\n    h = HTMLParser()\n"
    result = ported("html.parser.HTMLParser.unescape", f"{before}    h.unescape(s)\n", Kind.MEMBER)
    assert result.data == b"from html import unescape\ndef f(s):\n    unescape(s)\n"


def test_an_import_that_stood_alone_leaves_no_extra_blank_line():
    result = ported("nose.tools.eq_", f"import a\n\n{EQ}\n\neq_(a, b)\n")
    assert result.data == b"import a\n\n\nassert a == b\n"


@pytest.mark.parametrize(
    ("path", "anchor"), [("a/b.py", "__spec__.parent"), ("a/__init__.py", "__name__")]
)
def test_resources_are_found_through_the_package_as_earlier_pythons_require(path, anchor):
    fault = Fault(Kind.NAME, "pkg_resources.resource_string")
    replacement = Replacement(fault, "", Basis.PORTED, recipes=recipes_for(fault.name))
    text = b"from pkg_resources import resource_string\nresource_string(__name__, p)\n"
    result = rewrite({"a/__init__.py": b"", path: text}, path, replacement, [])
    assert result.data.decode().endswith(f"files({anchor}).joinpath(p).read_bytes()\n")


def test_a_package_does_not_export_an_exception_that_it_only_catches():
    fault = Fault(Kind.NAME, "pkg_resources.DistributionNotFound")
    name = "importlib.metadata.PackageNotFoundError"
    new = Replacement(fault, name, Basis.STDLIB, module="importlib.metadata")
    text = "from {0} import {1}\ntry:\n    f()\nexcept {1}:\n    pass\n"
    files = {"a/__init__.py": text.format(*fault.name.rsplit(".", 1)).encode()}
    assert rewrite(files, *files, new, []).data.decode() == text.format(*name.rsplit(".", 1))


def test_a_version_is_no_longer_compared_with_a_string():
    fault = Fault(Kind.NAME, "distutils.version.LooseVersion")
    new = Replacement(fault, "packaging.version.Version", Basis.STDLIB, module="packaging.version")
    text = b"from distutils.version import LooseVersion\nv = LooseVersion(a)\nv < '2', a < '2'\n"
    assert rewrite({"app.py": text}, "app.py", new, []).data == (
        b"from packaging.version import Version\nv = Version(a)\nv < Version('2'), a < '2'\n"
    )


def test_a_method_is_written_in_its_new_form():
    name = "unittest.case.TestCase.assertDictContainsSubset"
    result = ported(name, "self.assertDictContainsSubset({1: 2}, a or b)\n", Kind.MEMBER)
    assert result.data == b"self.assertLessEqual({1: 2}.items(), (a or b).items())\n"


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("cgi.parse_header", "'text/html; Charset=\"a;b\"'", ("text/html", {"charset": "a;b"})),
        ("cgi.parse_header", "'attachment'", ("attachment", {})),
        ("distutils.util.strtobool", "'Off'", 0),
    ],
)
def test_a_function_without_a_successor_is_defined_in_the_file(name, arguments, expected):
    module, _, word = name.rpartition(".")
    text = f"from {module} import {word}\nimport os\n\nx = {word}({arguments})\ny = {word}\n"
    namespace = {}
    exec(new := ported(name, text).data.decode(), namespace)
    assert namespace["x"] == expected
    assert new.count("def ") == 1 and module not in new


def test_such_a_function_also_replaces_an_import_in_a_function():
    text = "import os\ndef f(a):\n  from distutils.util import strtobool\n  return strtobool(a)\n"
    exec(new := ported("distutils.util.strtobool", text).data.decode(), namespace := {})
    assert namespace["f"]("yes") == 1 and "distutils" not in new


@pytest.mark.parametrize("file", ["found.py", "found/__init__.py"])
def test_a_module_is_still_found_and_loaded(tmp_path, monkeypatch, file):
    write_files(tmp_path, {file: "a = 1\n"})
    monkeypatch.setitem(sys.modules, "alias", None)
    text = "import imp\ndef load(name, path):\n"
    text += "    file, *rest = imp.find_module(name, path)\n    file and file.close()\n"
    text += "    return imp.load_module('alias', file, *rest)\n"
    for name in ("imp.load_module", "imp.find_module"):
        text = ported(name, text).data.decode()
    exec(text, namespace := {})
    assert namespace["load"]("found", [str(tmp_path)]).a == 1
    with pytest.raises(ImportError):
        namespace["load"]("absent", None)


def test_any_other_use_of_an_assertion_of_nose_gets_that_of_a_test_case():
    text = "from nose.tools import assert_raises_regexp as f\nf(ValueError, 'literal', int, 'a')\n"
    assert ported("nose.tools.assert_raises_regexp", text).data == (
        b"from unittest import TestCase\n"
        b"TestCase().assertRaisesRegex(ValueError, 'literal', int, 'a')\n"
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("np.find_common_type([a.dtype, b], [])", "np.result_type(a.dtype, b)"),
        ("np.find_common_type(types, [])", "np.result_type(*types)"),
        ("np.find_common_type(types, [float])", None),
    ],
)
def test_a_recipe_may_match_the_items_of_a_list(before, after):
    result = ported("numpy.find_common_type", f"import numpy as np\nt = {before}\n")
    assert result.data.decode() == f"import numpy as np\nt = {after or before}\n"


def test_only_the_uses_of_six_are_upgraded():
    others = "class A(object):\r\n    b = '%s' % set([u'c']) "
    text = "from __future__ import division\r\nimport six\r\nfrom six.moves import range\r\n"
    text += "if six.PY2:\r\n    a = 1\r\nelse:\r\n    a = isinstance(range, six.string_types)\r\n"
    replacement = Replacement(Fault(Kind.NAME, "six"), "", Basis.PYUPGRADE, fixer="six")
    result = rewrite({"app.py": (text + others).encode()}, "app.py", replacement, [])
    assert result.data.decode() == (
        f"from __future__ import division\r\na = isinstance(range, str)\r\n{others}"
    )


@pytest.mark.parametrize(
    "text", ["from six import text_type\n", "import six\nit = six.itervalues(d)\nnext(it)\n"]
)
def test_a_use_of_six_stays_if_another_file_or_a_kept_iterator_needs_it(text):
    files = {"compat.py": text.encode(), "app.py": b"from compat import text_type\n"}
    replacement = Replacement(Fault(Kind.NAME, "six"), "", Basis.PYUPGRADE, fixer="six")
    assert rewrite(files, "compat.py", replacement, []).data.decode() == text


def test_every_use_moves_to_a_bundled_version_once():
    text = "import {0}\nfrom pydantic import v1\nfrom pydantic.v1 import A\nif {0}.VERSION: v1.B\n"
    new = "pydantic.v1"
    replacement = Replacement(Fault(Kind.NAME, "pydantic"), new, Basis.BUNDLED, module=new)
    result = rewrite({"app.py": text.format("pydantic").encode()}, "app.py", replacement, [])
    assert b"if v1.VERSION: v1.B" in result.data and b"v1.v1" not in result.data


def test_entry_points_and_requirements_are_still_read():
    text = "import pkg_resources\nload = pkg_resources.load_entry_point\n"
    text += "parse = pkg_resources.parse_requirements\n"
    for name in ("load_entry_point", "parse_requirements"):
        text = ported(f"pkg_resources.{name}", text).data.decode()
    exec(text, namespace := {})
    assert callable(namespace["load"]("pytest", "console_scripts", "pytest"))
    assert list(map(str, namespace["parse"]("# A.\na>=1  # B.\n\nb"))) == ["a>=1", "b"]


def test_each_module_gets_an_import_statement_of_its_own():
    result = ported("cgi.parse_header", "import cgi\ncgi.parse_header(a)\n")
    assert result.data.startswith(b"import email.message\nimport email.utils\n")


@pytest.mark.parametrize("name", [name for name in _FORMS if "numpy" not in name])
def test_all_that_a_recipe_needs_exists(name):
    needs = {each for recipe in recipes_for(name) for each in recipe.needs.values()}
    assert [each for each in needs if not in_sandbox.look_up(each).get("exists")] == []


def test_a_source_file_is_still_loaded(tmp_path):
    (path := tmp_path / "script").write_text("a = 1\n")
    namespace = {}
    exec(ported("imp.load_source", "import imp\nload = imp.load_source\n").data, namespace)
    assert namespace["load"]("loaded_script", str(path)).a == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("django.utils.translation.ugettext_lazy", "django.utils.translation.gettext_lazy"),
        ("django.utils.http.urlquote", "urllib.parse.quote"),
        ("django.conf.urls.url", "django.urls.re_path"),
        ("django.urls.reverse", None),
    ],
)
def test_the_names_that_django_upgrade_knows(old, new):
    assert django_fixes.ask_about_name(old, "5.2.1") == new


def test_only_the_fixer_for_the_failing_line_is_applied():
    text = "from django.dispatch import Signal\ns = Signal(%s)\nrequest.META['HTTP_HOST']\n"
    files = {"app.py": (text % "providing_args=['a']").encode()}
    fault = Fault(Kind.CALL, "django.dispatch.Signal", path="app.py", line=2)
    fixer = django_fixes.find_fixer(fault, files, "5.2")
    replacement = Replacement(fault, "", Basis.DJANGO_UPGRADE, fixer=fixer, version="5.2")
    result = rewrite(files, "app.py", replacement, [2])
    assert (result.data.decode(), result.lines) == (text % "", [2])


@pytest.mark.parametrize(("own", "is_ported"), [("x = 1\n", True), ("def eq_(a, b): ...\n", False)])
def test_a_second_star_import_matters_only_if_it_may_have_the_name(own, is_ported):
    text = b"from nose.tools import *\nfrom own import *\neq_(x, 1)\n"
    fault = Fault(Kind.NAME, "nose.tools.eq_")
    replacement = Replacement(fault, "", Basis.PORTED, recipes=recipes_for(fault.name))
    result = rewrite({"app.py": text, "own.py": own.encode()}, "app.py", replacement, [])
    assert (b"assert x == 1" in result.data) is is_ported


@pytest.mark.filterwarnings("ignore:ssl.PROTOCOL_TLS is deprecated")
@pytest.mark.parametrize("verify_mode", [ssl.CERT_NONE, ssl.CERT_REQUIRED])
def test_the_port_of_wrap_socket_verifies_what_the_old_function_did(verify_mode):
    namespace = {}
    exec(ported("ssl.wrap_socket", "import ssl\nwrap = ssl.wrap_socket\n").data, namespace)
    options = {"cert_reqs": verify_mode} if verify_mode else {}
    with namespace["wrap"](socket.socket(), do_handshake_on_connect=False, **options) as wrapped:
        assert (wrapped.context.verify_mode, wrapped.context.check_hostname) == (verify_mode, False)
        assert not wrapped.do_handshake_on_connect


@pytest.mark.parametrize(("parameter", "is_replaced"), [("str", False), ("type", True)])
def test_six_stays_where_the_builtin_that_replaces_it_is_shadowed(parameter, is_replaced):
    text = f"import six\ndef f({parameter}):\n    return six.text_type({parameter})\n"
    replacement = Replacement(Fault(Kind.NAME, "six"), "", Basis.PYUPGRADE, fixer="six")
    result = rewrite({"app.py": text.encode()}, "app.py", replacement, [])
    assert (b"six" not in result.data) is is_replaced


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("numpy.ndarray.newbyteorder", "a.newbyteorder('<')", "a.view(a.dtype.newbyteorder('<'))"),
        (
            "_frozen_importlib_external.FileFinder.find_loader",
            "loader, _ = a.find_loader('b')",
            "loader, _ = (getattr(a.find_spec('b'), 'loader', None), [])",
        ),
    ],
)
def test_a_removed_method_is_written_with_others(name, before, after):
    assert ported(name, before, Kind.MEMBER).data.decode() == after


def test_an_assignment_to_a_retired_name_is_listed_and_stays():
    text = "import ssl\ndef install(patched):\n    ssl.wrap_socket = patched\n"
    result = ported("ssl.wrap_socket", text)
    assert (result.data.decode(), result.left) == (text, [3])


def test_a_member_of_the_old_result_that_has_no_recipe_is_listed():
    text = "import pkg_resources\ndef f():\n    d = pkg_resources.get_distribution('a')\n"
    text += "    if d:\n        print(d.project_name, d.version)\n        d.requires()\n"
    files = {"app.py": ported("pkg_resources.get_distribution", text).data, "other.py": b"a.key"}
    places = unadapted_places(files, ["app.py"], ["importlib.metadata.distribution"])
    assert places == {("app.py", 6)}
