import pytest

from repairer.upgrades.faults import Kind, find_faults
from repairer.upgrades.replacements import Basis, Replacement
from repairer.upgrades.rewriting import rewrite
from repairer_sandboxes.messages import Failure, Frame
from repairer_sandboxes.messages import TestReport as Report

STOP = "generator raised StopIteration\n(while handling StopIteration at app.py:3: )"
FLAGS = "global flags not at the start of the expression"
MODE = "invalid mode: 'rU'"


def fault_of(text, message, line, values=None, path="app.py", kind="Error", raised_in=""):
    source = "".join(text.splitlines()[line - 1 : line])
    failure = Failure(
        kind, message, (Frame(path, line, "f", source, values or {}),), raised_in=raised_in
    )
    return find_faults([Report("t", "failed", failure=failure)], {path: text.encode()}).get("t")


def repaired(text, message, line, values=None, path="app.py", **failure):
    fault = fault_of(text, message, line, values, path, **failure)
    assert fault.kind is Kind.CONSTRUCT
    replacement = Replacement(fault, "", Basis.LANGUAGE)
    return rewrite({path: text.encode()}, path, replacement, [fault.line]).data.decode()


GENERATOR = "def f(it):\n    yield 1\n"


@pytest.mark.parametrize(
    ("message", "before", "after"),
    [
        (STOP, f"{GENERATOR}    raise StopIteration()\n", f"{GENERATOR}    return\n"),
        (
            STOP,
            f"{GENERATOR}    a = next(it)  # First.\n    b = next(it)\n",
            f"{GENERATOR}    try:\n        a = next(it)  # First.\n    except StopIteration:\n"
            "        return\n    b = next(it)\n",
        ),
        (
            STOP,
            f"{GENERATOR}    try: f()\n    except StopIteration: raise\n",
            f"{GENERATOR}    try: f()\n    except StopIteration: return\n",
        ),
        (STOP, "def __next__(s):\n    def g(): yield\n    raise StopIteration\n", None),
        (STOP, f"{GENERATOR}    try: raise StopIteration\n    except StopIteration: pass\n", None),
        (FLAGS, "p = r'^a+(?i)', b'a(?s)'\n", "p = r'(?i)^a+', b'(?s)a'\n"),
        (FLAGS, "p = '(?i)a', 'a(?i:b)', '[(?i)]', x + 'a(?i)'\n", None),
        (MODE, "open(p, 'rU'), io.open(p, mode='U')\n", "open(p, 'r'), io.open(p, mode='r')\n"),
        (MODE, "open('U'), f(p, 'U')\n", None),
    ],
)
def test_code_that_python_now_refuses(message, before, after):
    assert repaired(before, message, 3) == (after or before)


def test_only_the_refused_default_of_a_dataclass_gets_a_factory():
    text = (
        "from dataclasses import dataclass%s\n@dataclass\nclass A:\n    a: B = %s\n    c: D = D()\n"
    )
    message = "mutable default <class 'B'> for field a is not allowed: use default_factory"
    assert repaired(text % ("", "B(1)"), message, 2) == text % (
        ", field",
        "field(default_factory=lambda: B(1))",
    )


def test_a_sample_is_drawn_from_a_list():
    text = "random.sample(%s, 2)\nrandom.sample(b, 2)\n"
    assert repaired(text % "a", "Population must be a sequence.", 1) == text % "list(a)"


def test_the_arguments_that_were_no_integers_are_converted():
    message = "'decimal.Decimal' object cannot be interpreted as an integer"
    values = {"a": "Decimal('1')", "b": "2"}
    text = "d.replace({0}, day=b)\nf(a)\nd.replace({0}, day=b)\n"
    assert repaired(text.format("a + 1"), message, 1, values) == text.format("int(a + 1)")


def test_a_float_is_converted_only_for_a_function_that_once_took_it():
    message = "'float' object cannot be interpreted as an integer"
    assert repaired("randint(0, 1e6)\n", message, 1) == "randint(0, int(1e6))\n"
    assert fault_of("range(n / 2)\n", message, 1) is None


def test_a_generator_based_coroutine_becomes_a_native_one():
    inner = "    def g(): yield from a\n"
    before = f"import asyncio\n@asyncio.coroutine\ndef f():\n{inner}    return (yield from b())\n"
    after = f"async def f():\n{inner}    return (await b())\n"
    assert repaired(before, "module 'asyncio' has no attribute 'coroutine'", 2) == after


NOSE_STYLE = """\
class Base:
    def setup{0}(self):
        self.a = 1
class TestIt(Base):
    def setup{0}(self):
        super().setup{0}()
    def teardown{0}(self):
        server.teardown()
class Server:
    def setup(self): pass
"""


def test_the_methods_that_pytest_no_longer_calls_are_renamed():
    message = "'TestIt' object has no attribute 'a'"
    assert repaired(NOSE_STYLE.format(""), message, 8) == NOSE_STYLE.format("_method")
    assert fault_of(NOSE_STYLE.format(""), "'TestIt' object has no attribute 'b'", 8) is None


def test_a_test_calls_the_checks_that_it_yielded():
    text = "def test_a():\n    for x in y:\n        %s\ndef test_b():\n    yield test_a, 1\n"
    message = "'yield' keyword is allowed in fixtures, but not in tests (test_a)"
    assert repaired(text % "yield check, x, (1, 2)", message, 1) == text % "check(x, (1, 2))"


def test_warnings_are_still_all_recorded():
    message = "exceptions must be derived from Warning, not <class 'NoneType'>"
    before = "import os\n\nimport pytest\nwith pytest.warns(None) as seen:\n    f()\n"
    assert repaired(before, message, 4) == (
        "import os\nimport warnings\n\n"
        "with warnings.catch_warnings(record=True) as seen:\n"
        "    warnings.simplefilter('always')\n    f()\n"
    ).replace("'", '"')


def test_a_call_that_only_looked_like_an_assertion_becomes_one():
    before = "assert m.called_once_with(1)\nm.not_called()\nassert not m.called_with(2)\n"
    after = "m.assert_called_once_with(1)\nm.assert_not_called()\nassert not m.called_with(2)\n"
    assert repaired(before, "'called_once_with' is not a valid assertion.", 1) == after


def test_an_import_from_the_standard_library_goes_before_the_others():
    message = "exceptions must be derived from Warning, not <class 'NoneType'>"
    before = "import pytest\nimport app\nwith pytest.warns(None):\n    pytest.skip()\n"
    assert repaired(before, message, 3).startswith("import warnings\nimport pytest\nimport app\n")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "(path, parent):\n    return path.ext and F(parent, fspath=path)",
            "(file_path, parent):\n    return file_path.suffix and F(parent, path=file_path)",
        ),
        ("(file_path, path):\n    return path.strpath", "(file_path):\n    return str(file_path)"),
    ],
)
def test_a_hook_takes_the_new_kind_of_path(before, after):
    message = "Plugin 'a' for hook 'pytest_collect_file'\nhookimpl\nArgument(s) {'path'} are"
    hook = "def pytest_collect_file{}\n"
    assert repaired(hook.format(before), message, 1) == hook.format(after)


@pytest.mark.parametrize(
    ("before", "after"), [("zip(a, b)", "list(zip(a, b))"), ("(a for a in b)", "[a for a in b]")]
)
def test_parameters_from_an_iterator_are_listed(before, after):
    text = "@mark.parametrize('a', %s)\n@mark.parametrize('b', [1])\ndef test_a(a, b): ...\n"
    message = (
        "Passing a non-Collection iterable to parametrize is deprecated.\nTest: app.py::test_a"
    )
    assert repaired(text % before, message, 1) == text % after


def test_only_a_fixture_loses_its_marks():
    text = "import pytest\n%s@pytest.fixture()\ndef a(): ...\n@pytest.mark.skip\ndef test(): ...\n"
    message = "Marks cannot be applied to fixtures."
    assert repaired(text % "@pytest.mark.usefixtures(\n  'b')\n", message, 2) == text % ""


OLD_LOOP = """\
import pytest
@pytest.fixture
def client(event_loop, port):
    return Client(port, event_loop)
def test_a(client, event_loop):
    assert event_loop.run_until_complete(client.get()).ok
async def helper(event_loop): ...
"""
NEW_LOOP = """\
import asyncio
import pytest
import pytest_asyncio
@pytest_asyncio.fixture
async def client(port):
    event_loop = asyncio.get_running_loop()
    return Client(port, event_loop)
@pytest.mark.asyncio
async def test_a(client):
    assert (await client.get()).ok
async def helper(event_loop): ...
"""


def test_the_event_loop_fixture_gives_way_to_the_running_loop():
    assert repaired(OLD_LOOP, "fixture 'event_loop' not found", 1, path="test_a.py") == NEW_LOOP


@pytest.mark.parametrize(
    "message", ["There is no current event loop in thread 'MainThread'.", "no running event loop"]
)
def test_only_the_test_that_found_no_event_loop_becomes_a_coroutine(message):
    text = "import pytest\n%sdef test_a():\n    Future()\ndef test_b(): ...\n"
    after = repaired(text % "", message, 3, path="test_a.py")
    assert after == text % "@pytest.mark.asyncio\nasync "
    assert fault_of(text % "", message, 3) is None  # It is no test file.


@pytest.mark.parametrize(
    "message",
    [
        "Invalid frequency: M. Did you mean ME?",
        "Invalid frequency: 2M. Failed: ValueError('Invalid frequency: M. Did you mean ME?')",
        "'M' is deprecated and will be removed in a future version, please use 'ME' instead.",
        "'M' is no longer supported for offsets. Please use 'ME' instead.",
    ],
)
def test_a_frequency_gets_its_new_alias_only_for_the_function_that_refuses_it(message):
    text = "date_range(a, freq='2{0}')\npd.date_range(b, '{0}', 'MS')\nperiod_range(freq='M')\n"
    assert repaired(text.format("M"), message, 1) == text.format("ME")


@pytest.mark.parametrize(
    "message",
    [
        "Series.fillna with 'method' is deprecated and will raise in a future version.",
        "NDFrame.fillna() got an unexpected keyword argument 'method'",
    ],
)
def test_fillna_with_a_method_becomes_a_call_of_that_method(message):
    before = (
        "a.fillna(method='pad').fillna(limit=1, method='bfill')\na.fillna(0), a.fillna(method=m)\n"
    )
    after = "a.ffill().bfill(limit=1)\na.fillna(0), a.fillna(method=m)\n"
    assert repaired(before, message, 1) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("np.array(a, copy=False, dtype=t)", "np.asarray(a, dtype=t)"),
        ("np.array(a, copy=False, ndmin=1)", "np.array(a, copy=None, ndmin=1)"),
        ("np.array(a, copy=b if c else d)", "np.array(a, copy=(b if c else d) or None)"),
        ("np.array(a, copy=True), np.array(a, copy=b or None), a.astype(t, copy=False)", None),
    ],
)
def test_an_array_is_still_copied_where_that_is_needed(before, after):
    text = "import numpy as np\n{}\n"
    message = "Unable to avoid copy while creating an array as requested."
    assert repaired(text.format(before), message, 2) == text.format(after or before)


def test_the_functions_that_pytest_no_longer_calls_are_renamed():
    text = "def setup{0}():\n    global a\n    a = 1\ndef teardown{0}(): pass\ndef test_it(): a\n"
    assert repaired(text.format(""), "name 'a' is not defined", 5) == text.format("_module")
    assert fault_of(text.format(""), "name 'b' is not defined", 5) is None
    assert fault_of(text.format("") + "setup()\n", "name 'a' is not defined", 5) is None


@pytest.mark.parametrize(
    ("message", "name"),
    [("Naive datetime objects are deprecated.", None), ("`datetime` is deprecated.", "datetime")],
)
def test_an_ordinary_word_in_a_warning_is_not_taken_for_a_name(message, name):
    fault = fault_of("import datetime\ncert.expiry - datetime.date.today()\n", message, 2)
    assert (fault and fault.name) == name


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("float(a @ b) + int(1)", "float(np.squeeze(a @ b)) + int(1)"),
        ("c[i, 0] += f(a)", "c[i, 0] += np.squeeze(f(a))"),
        ("c[rows] = f(a)", None),
        ("c[0] = a, float(i), math.fsum(v for v in a)", None),
    ],
)
def test_an_array_of_one_element_loses_its_axes_where_a_number_is_needed(before, after):
    text, values = "import numpy as np\n{}\n", {"i": "np.int64(3)", "rows": "slice(0, 2, None)"}
    message = "only 0-dimensional arrays can be converted to Python scalars"
    assert repaired(text.format(before), message, 2, values) == text.format(after or before)


def test_only_the_failing_cross_product_is_taken_to_be_planar():
    message = "Both input arrays must be (arrays of) 3-dimensional vectors, but they are 2 and 2"
    new = repaired("import numpy as np\nnp.cross(a, b)\nnp.cross(c, d)\n", message, 2)
    assert "def _cross_2d(a, b):\n    a, b = np.asarray(a), np.asarray(b)\n" in new
    assert new.endswith("\n_cross_2d(a, b)\nnp.cross(c, d)\n")


def test_whitespace_becomes_a_separator():
    text = 'from pandas import read_csv as f\n{}\nown("c", delim_whitespace=True)\n'
    old = 'f("a", delim_whitespace=True), f("b", delim_whitespace=False)'
    message = "read_csv() got an unexpected keyword argument 'delim_whitespace'"
    assert repaired(text.format(old), message, 2) == text.format('f("a", sep=r"\\s+"), f("b")')


def test_the_errors_of_a_conversion_are_still_ignored():
    text = "import pandas as pd\na.apply(pd.to_numeric, errors='ignore')\n"
    text += "pd.to_numeric(b, errors='ignore', downcast=c), a.drop(b, errors='ignore')\n"
    new = repaired(text, "invalid error value specified", 2)
    assert new.count("def _to_numeric_if_possible") == 1
    assert new.endswith(
        "a.apply(_to_numeric_if_possible)\n"
        "_to_numeric_if_possible(b, downcast=c), a.drop(b, errors='ignore')\n"
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("row[0] + items[0]; row['a']", "row.iloc[0] + items[0]; row['a']"),
        ("(frame['a'])[i]", "(frame['a']).iloc[i]"),
        ("frame.a[0] + frame.shape[0]", None),
        ("frame.iat[0], numbered[0]", None),
        ("row = f(); row[0]\nrow[1]", "row = f(); row.iloc[0]\nrow.iloc[1]"),
        ("row = f(); row[0]\nrow = [*row]; row[1]", "row = f(); row.iloc[0]\nrow = [*row]; row[1]"),
    ],
)
def test_a_series_is_indexed_by_position(before, after):
    values = {"row": "a 1 Name: 0, dtype: int64", "items": "[1]", "i": "0"}
    values["numbered"] = "1 5 dtype: int64"
    failure = {"kind": "KeyError", "raised_in": "pandas.core.series"}
    assert repaired(f"{before}\n", "0", 1, values, **failure) == f"{after or before}\n"


def test_a_view_of_a_frame_is_copied_before_it_is_written_to():
    text = "a = frame.values{}\nb = frame.to_numpy()\na[0] = 1\n"
    message = "assignment destination is read-only"
    assert repaired(text.format(""), message, 3) == text.format(".copy()")
    assert fault_of(text.format("") + "print(frame)\n", message, 3) is None
    assert fault_of("a = frame.values\nb[0] = a[0]\n", message, 2) is None


def test_a_coroutine_becomes_a_fixture_of_pytest_asyncio():
    text = "import pytest\n{}@{}.fixture\nasync def db(): pass\n@pytest.fixture\ndef a(): pass\n"
    message = "'test_a' requested an async fixture 'db', with no plugin or hook that handled it."
    new = text.format("import pytest_asyncio\n", "pytest_asyncio")
    assert repaired(text.format("", "pytest"), message, 1) == new


def test_a_property_of_a_class_is_still_read_without_a_call():
    text = (
        "import os\nclass A:\n    @classmethod\n    @property\n    def items(cls): return [cls]\n"
    )
    message = "'method' object is not iterable"
    exec(repaired(f"{text}a = [*A.items, *A().items]\n", message, 6), namespace := {})
    assert namespace["a"] == [namespace["A"]] * 2
    assert fault_of(f"{text}a = [*A.other]\n", message, 6) is None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("'__module__', '__doc__'", "'__module__', '__doc__', '__firstlineno__', '{}'"),
        (
            "\n  '__doc__',\n  '__module__',\n",
            "\n  '__doc__',\n  '__module__',\n  '__firstlineno__',\n  '{}',\n",
        ),
    ],
)
def test_the_new_attributes_of_a_class_join_the_listed_ones(before, after):
    new = repaired(f"OWN = ({before})\n", "unknown field __firstlineno__", 1)
    assert new == f"OWN = ({after.format('__static_attributes__')})\n"


def test_a_refused_construct_is_found_behind_another_error():
    text = "import numpy as np\nnp.where({})\nnp.where(b)\n"
    message = (
        "DID NOT WARN.\n(while handling ValueError at app.py:2: Calling nonzero on 0d arrays is)"
    )
    assert repaired(text.format("a"), message, 3) == text.format("np.atleast_1d(a)")


def test_a_string_that_is_no_frequency_stays():
    text = "s.resample('{}').sum().to_period('M').rename('M')\n"
    message = "'M' is no longer supported for offsets. Please use 'ME' instead."
    assert repaired(text.format("M"), message, 1) == text.format("ME")


def test_an_optional_import_stays_optional():
    text = "try:\n    import pandas as pd\nexcept ImportError:\n    pd = None\n"
    new = repaired(f"{text}pd.to_numeric(a, errors='ignore')\n", "invalid error value specified", 5)
    assert new.startswith(text) and new.count("import") == 1 and "_if_possible(a)" in new


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("with a / 'b' as p:  # Why.\n    f(p)\n\n    g()\n", "p = a / 'b'  # Why.\nf(p)\n\ng()\n"),
        ("with a:\n\tif b:\n\t\tf()\n", "if b:\n\tf()\n"),
        ("with make(':'):\r\n  f()\r\n", "make(':')\r\nf()\r\n"),
        ("with a as p:\n    f('''\n    b''')\n", None),
        ("with a as p, open(p) as file:\n    f()\n", None),
        ("with a as p: f(p)\n", None),
        ("with make() / 'b':\n    f()\n", "make() / 'b'\nf()\n"),
        ("with (p := a):\n    f(p)\n", None),
        ("with lock if shared else a:\n    f()\n", None),
    ],
)
def test_a_with_statement_on_a_path_gives_way_to_its_body(before, after):
    message = "'PosixPath' object does not support the context manager protocol"
    assert repaired(before, message, 1) == (after or before)


@pytest.mark.parametrize(
    ("header", "is_replaced"), [("load(a)", False), ("load(a: Path)", True), ("test_it(a)", True)]
)
def test_a_with_statement_stays_on_a_parameter_that_may_be_a_file(header, is_replaced):
    message = "'PosixPath' object does not support the context manager protocol"
    after = repaired(f"def {header}:\n    with a as b:\n        f(b)\n", message, 2)
    assert (after == f"def {header}:\n    b = a\n    f(b)\n") is is_replaced
