"""Minimisation and final verification, through the command line and a real sandbox."""

from tests.support.messages_server import MessagesServer, submit
from tests.support.repos import write_files

BEFORE = """\
def add(a, b):
    return a - b


def root(x):
    return x**0.5


def double(x):
    return x + x
"""
AFTER = """\
import operator


def add(a, b):
    return a + b if a else operator.pos(b)


def root(x):
    # The square root.
    return x**0.5


def double(x):
    return 2 * x
"""


def test_needless_hunks_go_and_an_import_for_an_untested_path_stays(repairer, tmp_path):
    tests = "from sums import add\ndef test_add(): assert add(1, 2) == 3\n"
    write_files(tmp_path, {"sums.py": BEFORE, "test_sums.py": tests})
    reply = f"sums.py\n<<<<<<< SEARCH\n{BEFORE}=======\n{AFTER}>>>>>>> REPLACE\n"
    with MessagesServer([reply]) as server:
        finished = repairer.fix(tmp_path, "--proposer", "model", env=server.environ)
    added = [line for line in finished.patch.decode().splitlines()[2:] if line.startswith("+")]
    assert added == ["+import operator", "+", "+", "+    return a + b if a else operator.pos(b)"]


CACHED_SOURCE = """\
from functools import cache


@cache
def limit():
    return 10


def fits(size):
    return size < limit()
"""
CACHED_TESTS = """\
from box import fits, limit

def test_full(): assert fits(10)
def test_limit(): assert limit() == 10  # Cached by now, so its coverage is empty.
"""


def test_a_test_that_only_final_verification_ran_is_run_on_every_alternative(repairer, tmp_path):
    write_files(tmp_path, {"box.py": CACHED_SOURCE, "test_box.py": CACHED_TESTS})
    drafts = [submit("box.py", "return 10", f"return {limit}") for limit in (11, 12)]
    with MessagesServer(drafts) as server:
        done = repairer.fix(tmp_path, "--strategy", "vote", "--votes", 2, env=server.environ)
    results = [event["verdict"]["checks"] for event in done.events("node_judged")]
    failed_stages = [check[0] for checks in results for check in checks if not check[1]]
    assert failed_stages == ["suite", "covering"]
