from dataclasses import replace

import pytest

from repairer.upgrades.faults import Fault, Kind
from repairer.upgrades.imports import without_unused_import
from repairer.upgrades.replacements import Basis, Replacement
from repairer.upgrades.rewriting import rewrite
from repairer.upgrades.shared_results import unadapted_places


def name(old, new, module, sign=""):
    return Replacement(Fault(Kind.NAME, old), new, Basis.MESSAGE, sign, module)


def member(owner, old, new):
    fault = Fault(Kind.MEMBER, f"{owner}.{old}", classes=("app.Own", owner))
    return Replacement(fault, f"{owner}.{new}", Basis.MESSAGE)


NAN = name("numpy.NaN", "numpy.nan", "numpy")
NINF = name("numpy.NINF", "numpy.inf", "numpy", "-")
FLOAT = name("numpy.float", "builtins.float", "builtins")
MAPPING = name("collections.Mapping", "collections.abc.Mapping", "collections.abc")
GCD = name("fractions.gcd", "math.gcd", "math")
TREE = name("xml.etree.cElementTree", "xml.etree.ElementTree", "xml.etree.ElementTree")
NOW = name("datetime.datetime.utcnow", "datetime.datetime.now", "datetime")
STAMP = name("datetime.datetime.utcfromtimestamp", "datetime.datetime.fromtimestamp", "datetime")
SPEC = name("inspect.getargspec", "inspect.getfullargspec", "inspect")
NAIVE = ".replace(tzinfo=None)"

CASES = [
    (NAN, "import numpy as n\nx = f'{n.NaN}', n.NaN", "import numpy as n\nx = f'{n.nan}', n.nan"),
    (NAN, "from numpy import NaN, e\nx = NaN", "from numpy import nan, e\nx = nan"),
    (NAN, "from numpy import NaN as N\nx = N", "from numpy import nan as N\nx = N"),
    (NAN, "from numpy import nan, NaN\nx = NaN", "from numpy import nan\nx = nan"),
    (NAN, "from numpy import *\nx = NaN", "from numpy import *\nx = nan"),
    (NAN, "from numpy import NaN\nnan = NaN", "from numpy import nan as NaN\nnan = NaN"),
    (NAN, "from compat import np\nx = np.NaN", "from compat import np\nx = np.nan"),
    (
        NAN,
        "from numpy import NaN\n__all__ = ['NaN']\nx = NaN",
        "from numpy import nan as NaN\n__all__ = ['NaN']\nx = NaN",
    ),
    (
        NAN,
        "try:\n    import numpy as np\nexcept ImportError:\n    np = None\nx = np.NaN",
        "try:\n    import numpy as np\nexcept ImportError:\n    np = None\nx = np.nan",
    ),
    (
        NINF,
        "import numpy as np\nx = np.NINF ** 2, 1 - np.NINF",
        "import numpy as np\nx = (-np.inf) ** 2, 1 - -np.inf",
    ),
    (NINF, "from numpy import NINF\nx = NINF", "from numpy import inf\nx = -inf"),
    (FLOAT, "import numpy as np\nx = np.float(np.e)", "import numpy as np\nx = float(np.e)"),
    (FLOAT, "import os\nimport numpy as np\nx = np.float", "import os\nx = float"),
    (
        MAPPING,
        "import collections\nx = collections.Mapping, collections.deque",
        "import collections\nimport collections.abc\n"
        "x = collections.abc.Mapping, collections.deque",
    ),
    (
        MAPPING,
        "import collections\nx = collections.Mapping",
        "import collections.abc\nx = collections.abc.Mapping",
    ),
    (
        MAPPING,
        "from collections import (\n    Mapping,\n    deque,\n)  # why\nx = Mapping",
        "from collections import (\n    deque,\n)  # why\n"
        "from collections.abc import Mapping\nx = Mapping",
    ),
    (
        MAPPING,
        "from collections import Mapping, deque\nfrom collections.abc import Set\nx = Mapping",
        "from collections import deque\nfrom collections.abc import Set, Mapping\nx = Mapping",
    ),
    (
        MAPPING,
        "def f():\n\tfrom collections import deque, Mapping; return Mapping",
        "def f():\n\tfrom collections import deque; from collections.abc import Mapping; "
        "return Mapping",
    ),
    (GCD, "import fractions\nx = fractions.gcd(1, 2)", "import math\nx = math.gcd(1, 2)"),
    (
        GCD,
        "import fractions\nmath = fractions.gcd(1, 2)",
        "from math import gcd\nmath = gcd(1, 2)",
    ),
    (
        TREE,
        "import xml.etree.cElementTree as ET\nET.parse",
        "import xml.etree.ElementTree as ET\nET.parse",
    ),
    (
        NOW,
        "import datetime\nx = datetime.datetime.utcnow().year",
        "import datetime\nx = datetime.datetime.now(datetime.timezone.utc).year",
    ),
    (
        NOW,
        "from datetime import datetime\nx = datetime.utcnow() > y",
        f"from datetime import datetime, timezone\nx = datetime.now(timezone.utc){NAIVE} > y",
    ),
    (
        NOW,
        "import datetime as d\nf(default=d.datetime.utcnow)",
        f"import datetime as d\nf(default=lambda: d.datetime.now(d.timezone.utc){NAIVE})",
    ),
    (
        NOW,
        "from datetime import datetime\nfrom pytz import timezone\nx = datetime.utcnow().day",
        "from datetime import datetime, timezone as datetime_timezone\n"
        "from pytz import timezone\nx = datetime.now(datetime_timezone.utc).day",
    ),
    (
        STAMP,
        "import datetime as d\nd.datetime.utcfromtimestamp(t)",
        f"import datetime as d\nd.datetime.fromtimestamp(t, d.timezone.utc){NAIVE}",
    ),
    (
        SPEC,
        "from inspect import getargspec\na, b, c, d = getargspec(f)",
        "from inspect import getfullargspec\na, b, c, d = getfullargspec(f)[:4]",
    ),
    (
        member("threading.Thread", "isAlive", "is_alive"),
        "a.isAlive() or b.c.isAlive()",
        "a.is_alive() or b.c.is_alive()",
    ),
]


def rewritten(replacement, text, failing=()):
    files = {"app.py": text.encode(), "compat.py": b"import numpy as np\n"}
    return rewrite(files, "app.py", replacement, failing)


@pytest.mark.parametrize(("replacement", "before", "after"), CASES)
@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_every_use_is_replaced(replacement, before, after, start, newline):
    before, after = (start + f"{text}\n".replace("\n", newline) for text in (before, after))
    assert rewritten(replacement, before).data.decode() == after


def test_a_declared_encoding_is_kept():
    text = "# coding: latin-1\nimport numpy\nx = 'é', numpy.%s\n"
    result = rewrite({"a.py": (text % "NaN").encode("latin-1")}, "a.py", NAN, ())
    assert result.data == (text % "nan").encode("latin-1")


@pytest.mark.parametrize(
    ("replacement", "text"),
    [
        (NAN, "import numpy as np\ndef f(np):\n    return np.NaN\n"),
        (NAN, "import other as np\nx = np.NaN, 'np.NaN'\n"),
        (NAN, "import numpy as np\nx = np.NaN if hasattr(np, 'NaN') else 0\n"),
        (NAN, "import numpy as np\nx = np.NaN +\n"),
        (FLOAT, "import numpy as np\ndef f(float):\n    return np.float\n"),
        (MAPPING, "try:\n    import a\nexcept ImportError:\n    from collections import Mapping\n"),
        (MAPPING, "if PY2:\n    from collections import Mapping\n"),
        (STAMP, "import datetime as d\nf(d.datetime.utcfromtimestamp)\n"),
        (member("pandas.Series", "iteritems", "items"), "import six\nsix.iteritems(x)\n"),
    ],
)
def test_other_objects_and_fallbacks_stay(replacement, text):
    assert rewritten(replacement, text).data.decode() == text


def test_a_fallback_changes_if_it_is_what_fails():
    text = "if sys.version_info >= (3,):\n    from collections%s import Mapping\n"
    assert rewritten(MAPPING, text % "", failing=[2]).data.decode() == text % ".abc"


def test_a_common_method_changes_only_where_the_class_is_known():
    text = "a.{0}()\ndef f(b: Own, c):\n    b.{0}()\n    Own().{0}()\n    c.json()\n"
    result = rewritten(member("lib.Model", "json", "dump"), text.format("json"), failing=[1])
    assert (result.data.decode(), result.left) == (text.format("dump"), [5])


def test_an_unused_import_of_a_retired_module_goes():
    files = {"a.py": b"import imp, os\nimport imp as used\nx = 1\n"}
    assert without_unused_import(files, "a.py", "imp") == b"import os\nx = 1\n"


def keyword(new, **fields):
    fault = Fault(Kind.KEYWORD, "lib.f", "old", **fields)
    return Replacement(fault, new, Basis.MESSAGE)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("old=1", ""),
        ("a, old=(1, 2)", "a"),
        ("old=(1), b=2", "b=2"),
        ("a, old=1, b=2", "a, b=2"),
        ("a,\n  old=1", "a"),
        ("a, old=1,\n  b=2", "a,\n  b=2"),
        ("\n  a,  # Why.\n  old=1,  # Why not.\n", "\n  a,  # Why.\n"),
        ("a,  # This,\n  old=1", "a,  # This,\n  "),
    ],
)
def test_a_keyword_is_dropped_with_its_comma(before, after, newline):
    text = "import lib\nlib.f(%s)\nother.f(old=1)\n"
    before, after = ((text % each).replace("\n", newline) for each in (before, after))
    assert rewritten(keyword(""), before).data.decode() == after


def test_a_forwarded_keyword_changes_only_in_the_call_that_failed():
    text = "own(read(old=1), %s=2)\nown(old=3)\n"
    result = rewritten(keyword("new", callee="own"), text % "old", failing=[1])
    assert result.data.decode() == text % "new"


def test_only_calls_that_lack_the_required_argument_change():
    fault = Fault(Kind.ARGUMENT, "lib.load", "kind")
    new = Replacement(fault, "lib.read", Basis.STRICTER, module="lib", parameters=("text",))
    text = "import lib\nlib.%s(a)\nlib.load(a, b)\nlib.load(a, kind=b)\nlib.load(*a)\n"
    result = rewritten(new, text % "load")
    assert (result.data.decode(), result.left) == (text % "read", [5])


def test_a_method_becomes_a_function_of_its_object():
    fault = Fault(Kind.MEMBER, "lib.Node.getchildren", classes=("lib.Node",))
    options = {"module": "builtins", "is_function": True, "takes_receiver": True}
    new = Replacement(fault, "builtins.list", Basis.MESSAGE, **options)
    result = rewritten(new, "x = a.getchildren()[0].getchildren()\nf = a.getchildren\n")
    assert (result.data, result.left) == (b"x = list(list(a)[0])\nf = a.getchildren\n", [2])


def test_a_method_that_replaces_a_function_gets_an_instance():
    new = replace(name("lib.load", "lib.Loader.read", "lib"), needs_instance=True)
    result = rewritten(new, "from lib import load\nload(a)\n")
    assert result.data == b"from lib import Loader\nLoader().read(a)\n"
    result = rewritten(replace(new, class_arguments="safe=True"), "import lib\nlib.load(a)\n")
    assert result.data == b"import lib\nlib.Loader(safe=True).read(a)\n"


def test_the_renamed_field_of_an_argument_specification_follows():
    text = "import inspect\ndef f(p):\n    s = inspect.%s(f)\n    return s.%s, p.keywords\n"
    result = rewritten(SPEC, text % ("getargspec", "keywords"))
    assert result.data.decode() == text % ("getfullargspec", "varkw")


def test_a_file_that_is_named_like_the_old_module_does_not_export_the_name():
    text = b"from lib.urls import old\nold()\n"
    new = name("lib.urls.old", "lib.new", "lib")
    result = rewrite({"urls.py": text, "other.py": text}, "urls.py", new, [])
    assert result.data == b"from lib import new\nnew()\n"


def test_a_version_that_may_meet_a_string_in_another_function_is_listed():
    text = "import sys\nfrom distutils.version import LooseVersion\n"
    text += (
        "def read(): return LooseVersion(sys.version)\ndef is_new(version): return version > '4'\n"
    )
    fault, new = Fault(Kind.NAME, "distutils.version.LooseVersion"), "packaging.version.Version"
    replacement = Replacement(fault, new, Basis.OUTSIDE_STDLIB, module="packaging.version")
    result = rewrite({"app.py": text.encode()}, "app.py", replacement, [])
    assert b"Version(sys.version.split()[0])" in result.data
    assert unadapted_places({"app.py": result.data}, ["app.py"], [new]) == {("app.py", 4)}


def test_a_new_name_in_the_same_module_is_reached_as_the_old_one_was():
    text = "import lib as l\nl.part.{}()\n"
    fault = Fault(Kind.NAME, "lib.part.old")
    replacement = Replacement(fault, "lib.part.new", Basis.MESSAGE, module="lib.part")
    result = rewrite({"app.py": text.format("old").encode()}, "app.py", replacement, [])
    assert result.data.decode() == text.format("new")


def test_a_method_that_the_class_defines_itself_keeps_its_callers():
    text = (
        "class Own(Box):\n    def as_dict(self):\n        return super().{}()\n\n"
        "    def to_dict(self):\n        return self.as_dict()\n"
    )
    replacement = member("shapes.Box", "as_dict", "to_dict")
    result = rewrite({"app.py": text.format("as_dict").encode()}, "app.py", replacement, [3])
    assert result.data.decode() == text.format("to_dict")
