"""A fork that screens several candidates must test each as a new fork would."""

import threading
import time
from contextlib import suppress

import pytest

from repairer_sandboxes.cancel import Cancel, Cancelled
from repairer_sandboxes.messages import Mode
from tests.sandboxes.helpers import open_pool, run_patched, snippet

SOURCE = """
    import collections, decimal, functools, io, itertools, logging, os, random, sys, tempfile
    import abc, asyncio, contextvars, enum, locale, signal, socket, threading, time, types
    import warnings
    from unittest import mock

    random.seed(1)
    LIST, DICT, SET, FLAG = [1], {"a": None}, {1}, 0
    ORDERED, QUEUE = collections.OrderedDict(a=1, b=2), collections.deque([1])
    COUNTER, BUFFER, LOCK = itertools.count(), io.StringIO(), threading.Lock()
    NUMBERS = (n for n in range(1000))
    LOG = logging.getLogger("code")
    MARK = tempfile.gettempdir() + "/mark"

    LOCAL, MONEY, SEND = threading.local(), decimal.Context(), mock.Mock()
    HANDLER = logging.StreamHandler(io.StringIO())
    logging.getLogger("kept").addHandler(HANDLER)

    class Colour(enum.Flag):
        RED, BLUE = 1, 2

    class Shape(abc.ABC):
        @classmethod
        def __subclasshook__(cls, other):
            return bool(FLAG) or NotImplemented

    class Plain(abc.ABC):
        pass

    class Counted:
        def __del__(self):
            SET.add("gone")

    class Base:
        level = 0

    class Slotted:
        __slots__ = ("size",)

    THING, SLOTTED = Base(), Slotted()
    SLOTTED.size = 0

    def enclosing(total=0):
        def add(amount):
            nonlocal total
            total += amount
            return total
        return add

    add = enclosing()

    def remember(item, seen=[]):
        seen.append(item)
        return len(seen)

    @functools.lru_cache(maxsize=4)
    def doubled():
        return 2 * FLAG

    def collect(result):
        __import__("gc").collect()
        return result

    def kinds():
        return Base.__subclasses__()

    def answer():
        return 0
    """
TESTS = """
    import os, unittest
    import pytest
    import code_under_test as c

    def test_answer():
        assert c.answer() == 42

    @pytest.fixture(scope="session")
    def shared():
        return []

    @pytest.mark.parametrize("given", [[]], ids=["empty"])
    def test_inputs(shared, given):
        shared.append(1), given.append(1)
        assert c.answer() == 40 + len(shared) + len(given)

    class TestInstance:
        def test_it(self):
            self.runs = getattr(self, "runs", 0) + 1
            assert c.answer() == 41 + self.runs

    class Case(unittest.TestCase):
        test_it = TestInstance.test_it

    def test_elsewhere():
        import re
        re._cache["runs"] = re._cache.get("runs", 0) + 1
        assert c.answer() - re._cache["runs"] == 41

    def test_plugins():
        c.LIST.append(type("Plugin", (c.Base,), {}))
        assert c.answer() == 42
        assert len(c.Base.__subclasses__()) == 1

    @pytest.fixture
    def marked(request, calls=[]):
        [given] = request.node.get_closest_marker("given").args
        given.append(1), calls.append(1)
        return given + calls

    @pytest.mark.given([])
    def test_marked(marked):
        assert c.answer() == 42
        assert marked == [1, 1]

    class Strict(unittest.TestCase):
        @classmethod
        def tearDownClass(cls):
            __import__("warnings").simplefilter("error", UserWarning)

        def test_it(self):
            assert c.answer() == 42
            __import__("warnings").warn("harmless")

    @pytest.fixture
    def checked():
        yield
        pytest.fail("not all was used")

    def test_checked(checked):
        assert c.answer() == 42

    def test_consuming():
        os.remove("input.txt")
        assert c.answer() == 42

    def test_consuming_with_hooks(request):
        os.remove("input.txt")
        request.getfixturevalue("caplog").clear()

    def test_lazy():
        import lazy
        assert lazy.answer() == 42
    """
LAZY = "def answer():\n    return 0\n"
FILES = {"code_under_test.py": SOURCE, "test_it.py": TESTS, "lazy.py": LAZY, "input.txt": ""}

# What a wrong candidate does, and what the right one then relies on.
SIDE_EFFECTS = {
    "list": ("LIST.append(2)", "LIST == [1]"),
    "key": ("DICT['b'] = DICT.pop('a')", "'a' in DICT"),
    "set": ("SET.clear()", "SET == {1}"),
    "order": ("ORDERED.move_to_end('a')", "list(ORDERED) == ['a', 'b']"),
    "deque": ("QUEUE.pop()", "len(QUEUE) == 1"),
    "global": ("globals()['FLAG'] = 1", "FLAG == 0"),
    "class attribute": ("Base.level = 1", "THING.level == 0"),
    "subclass": ("type('New', (Base,), {})", "not Base.__subclasses__()"),
    "instance": ("THING.level = 1", "THING.level == 0"),
    "slot": ("SLOTTED.size = 1", "SLOTTED.size == 0"),
    "closure": ("add(1)", "add(0) == 0"),
    "default": ("remember(1)", "remember(1) == 1"),
    "cache": ("globals()['FLAG'] = 1; doubled()", "doubled() == 0"),
    "counter": ("next(COUNTER)", "next(COUNTER) == 0"),
    "generator": ("next(NUMBERS)", "next(NUMBERS) == 0"),
    "buffer": ("BUFFER.write('x')", "not BUFFER.getvalue()"),
    "lock": ("LOCK.acquire()", "not LOCK.locked()"),
    "random": ("random.random()", "random.random() == random.Random(1).random()"),
    "logger": ("LOG.setLevel(50)", "LOG.level == 0"),
    "variable": ("os.environ['LEFT'] = '1'", "'LEFT' not in os.environ"),
    "directory": ("os.chdir('/')", "os.getcwd() != '/'"),
    "precision": ("decimal.getcontext().prec = 2", "decimal.getcontext().prec > 2"),
    "other module": ("time.left = 1", "not hasattr(time, 'left')"),
    "file": ("open(MARK, 'w').close()", "not os.path.exists(MARK)"),
    "local": ("LOCAL.user = 1", "not hasattr(LOCAL, 'user')"),
    "mock": ("SEND(1)", "not SEND.called"),
    "enum": ("Colour.RED.label = Colour(3)", "not hasattr(Colour.RED, 'label')"),
    "function": ("remember.__doc__ = 'Deprecated.'", "not remember.__doc__"),
    "finaliser": ("DICT['a'] = [Counted()]; DICT['a'].append(DICT['a'])", "collect(SET) == {1}"),
    "cached subclass": ("__import__('typing').List[type('New', (Base,), {})]", "not kinds()"),
    "subclass hook": ("globals()['FLAG'] = 1; isinstance(1, Shape)", "not isinstance(1, Shape)"),
    "registration": ("Plain.register(int)", "not isinstance(1, Plain)"),
    "own precision": ("MONEY.prec = 2", "MONEY.prec > 2"),
    "decimal flag": ("decimal.Decimal(1) / 3", "not any(decimal.getcontext().flags.values())"),
    "new logger": ("logging.getLogger('new').setLevel(9)", "not logging.getLogger('new').level"),
    "handler": ("logging.getLogger('kept').error('x')", "not HANDLER.stream.getvalue()"),
    "no logging": ("logging.disable()", "LOG.isEnabledFor(50)"),
    "arguments": ("sys.argv.append('-x')", "'-x' not in sys.argv"),
    "stub": ("sys.modules['absent'] = None", "'absent' not in sys.modules"),
    "replaced module": ("sys.modules['enum'] = time", "sys.modules['enum'] is enum"),
    "patch": ("mock.patch('shlex.quote').start()", "__import__('shlex').quote('a') == 'a'"),
    "signal": ("signal.signal(15, print)", "signal.getsignal(15) != print"),
    "alarm": ("signal.alarm(60)", "not signal.alarm(0)"),
    "mask": ("os.umask(0o77)", "os.umask(0) == 0o22"),
    "socket": ("socket.setdefaulttimeout(1)", "not socket.getdefaulttimeout()"),
    "event loop": ("asyncio.set_event_loop(None)", "bool(asyncio.get_event_loop())"),
    "context": (
        "contextvars.ContextVar('user').set(1)",
        "all(each.name != 'user' for each in contextvars.copy_context())",
    ),
    "orphan": (
        "os.system(f'(sleep 0.1; touch {MARK}) &')",
        "not (time.sleep(0.2) or os.path.exists(MARK))",
    ),
    "thread": (
        "threading.Thread(target=time.sleep, args=(9,)).start()",
        "threading.active_count() == 1",
    ),
}


@pytest.fixture(scope="module")
def shared_pool(make_sandbox):
    with open_pool(make_sandbox("bubblewrap"), FILES) as pool:
        yield pool


@pytest.fixture
def pool(shared_pool):
    """Return the pool once it reuses a fork again, after any back-off from the last test."""
    for _ in range(600):
        if fork_id(shared_pool) == fork_id(shared_pool):
            return shared_pool
    pytest.fail("no fork is reused")


def screen(pool, body, test="test_answer", seconds=10):
    changed = {"code_under_test.py": SOURCE.replace("return 0\n", f"{body}\n")}
    run = run_patched(
        pool,
        f"test_it.py::{test}",
        changed,
        Mode.COLLECTED_FORK,
        seconds,
        limit_cpu_time=True,
        screen=True,
    )
    assert run.exit_info.mode == Mode.COLLECTED_FORK or run.not_compiling
    return run


def outcome(pool, body, test="test_answer", seconds=10):
    [report] = screen(pool, body, test, seconds).reports
    return report.outcome


def fork_id(pool, test="test_answer"):
    return screen(pool, "raise OSError(os.getpid())", test).reports[0].failure.message


@pytest.mark.parametrize(("effect", "condition"), SIDE_EFFECTS.values(), ids=SIDE_EFFECTS)
def test_what_a_wrong_candidate_leaves_does_not_fail_the_right_one(pool, effect, condition):
    assert outcome(pool, f"{effect}; return 1") == "failed"
    assert outcome(pool, f"return 42 * ({condition})") == "passed"


@pytest.mark.parametrize(
    "test",
    [
        "test_inputs[empty]",
        "TestInstance::test_it",
        "Case::test_it",
        "test_elsewhere",
        "test_plugins",
        "test_marked",
        "Strict::test_it",
    ],
)
def test_a_test_that_keeps_something_still_passes_with_the_right_candidate(pool, test):
    assert [outcome(pool, f"return {n}", test) for n in (1, 2, 42)] == ["failed"] * 2 + ["passed"]


@pytest.mark.parametrize("test", ["test_inputs[empty]", "Case::test_it", "test_plugins"])
def test_a_fork_is_reused_for_other_tests_too(pool, test):
    assert len({fork_id(pool, test) for _ in range(5)}) <= 3


@pytest.mark.parametrize("test", ["test_consuming", "test_consuming_with_hooks"])
def test_each_run_of_a_test_finds_the_file_that_it_deletes(pool, test):
    changed = {"code_under_test.py": SOURCE.replace("return 0\n", "return 42\n")}
    for _ in range(2):
        run = run_patched(pool, f"test_it.py::{test}", changed, limit_cpu_time=True, screen=True)
        assert [report.outcome for report in run.reports] == ["passed"]


def test_fork_reuse_can_be_switched_off(make_sandbox):
    with open_pool(make_sandbox("bubblewrap"), FILES, reuse_forks=False) as pool:
        assert len({fork_id(pool) for _ in range(5)}) == 5


def test_a_failing_tear_down_only_ends_the_fork(pool):
    runs = [screen(pool, "return 1", "test_checked") for _ in range(2)]
    assert [(len(run.reports), run.exit_info.status) for run in runs] == [(1, 0)] * 2


def test_an_object_that_is_watched_weakly_can_still_die(make_sandbox):
    source = """
        import weakref
        class Thing: pass
        KEPT = [Thing()]
        ALIVE = weakref.WeakSet(KEPT)
        def forget():
            pass
        """
    test = "import things\ndef test_it():\n    things.forget()\n    assert not things.ALIVE\n"
    with open_pool(make_sandbox("bubblewrap"), {"things.py": source, "test_it.py": test}) as pool:
        for body, expected in (("KEPT.copy()", "failed"), ("KEPT.clear()", "passed")):
            changed = {"things.py": source.replace("  pass", f"  {body}")}
            run = run_patched(
                pool, "test_it.py::test_it", changed, limit_cpu_time=True, screen=True
            )
            assert (run.reports[0].outcome, run.exit_info.mode) == (expected, Mode.COLLECTED_FORK)


def test_a_module_imported_by_the_test_is_imported_again(pool):
    def lazily(value):
        changed = {"lazy.py": LAZY.replace("0", str(value))}
        run = run_patched(pool, "test_it.py::test_lazy", changed, limit_cpu_time=True, screen=True)
        return run.reports[0].outcome

    assert [lazily(0), lazily(1), lazily(42)] == ["failed", "failed", "passed"]


def test_changes_that_can_be_undone_cost_no_new_fork(pool):
    before = fork_id(pool)
    effects = [effect for effect, _ in list(SIDE_EFFECTS.values())[:9]]
    screen(pool, f"{'; '.join(effects)}; return 1")
    assert fork_id(pool) == before


@pytest.mark.parametrize(
    ("body", "expected"),
    [("while True: pass", "timeout"), ("os._exit(0)", "crashed"), ("return 42", "passed")],
)
def test_the_next_request_is_unharmed_by_the_end_of_a_reused_fork(pool, body, expected):
    outcome(pool, "return 1")
    assert outcome(pool, body, seconds=0.05) == expected
    assert [outcome(pool, "return 1"), outcome(pool, "return 42")] == ["failed", "passed"]


def test_a_candidate_that_does_not_compile_leaves_the_fork_waiting(pool):
    before = fork_id(pool)
    assert screen(pool, "break").not_compiling
    assert fork_id(pool) == before


def test_a_fork_that_dies_while_it_waits_is_replaced(pool):
    outcome(pool, "__import__('faulthandler').dump_traceback_later(0.05, 0, 2, True); return 1")
    time.sleep(0.2)
    assert [outcome(pool, "return 1"), outcome(pool, "return 42")] == ["failed", "passed"]


@pytest.mark.parametrize("seconds", [0.002, 0.006])
def test_the_request_after_a_cancelled_one_gets_its_own_report(pool, seconds):
    cancel = Cancel()
    changed = {"code_under_test.py": SOURCE.replace("return 0\n", "time.sleep(0.002); return 7\n")}
    timer = threading.Timer(seconds, cancel.set)
    timer.start()
    with suppress(Cancelled):
        run_patched(pool, "test_it.py::test_answer", changed, cancel=cancel, screen=True)
    timer.join()
    [report] = screen(pool, "raise KeyError").reports
    assert report.failure.kind == "KeyError"


def test_no_other_kind_of_request_meets_a_reused_fork(pool):
    reused = fork_id(pool)
    exists = snippet(pool, f"import os; print(os.path.exists('/proc/{reused}'))")
    assert exists == "False"
