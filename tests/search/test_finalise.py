"""Minimisation and final verification, through the command line and a real sandbox."""

from repairer.patch.apply import read_patch
from tests.support.messages_server import MessagesServer, call, submit
from tests.support.repos import write_files

BEFORE = '''\
def add(a, b):
    """Adds.

    >>> add(2, 2)
    0
    """
    return a - b


def unused():
    pass


def add_all(numbers):
    return reduce(operator.sub, numbers)
'''
AFTER = '''\
import operator
from functools import reduce


def add(a, b):
    """Adds.

    >>> add(2, 2)
    4
    """
    return a + b


def add_all(numbers):
    # The same fault as in `add`.
    return reduce(operator.add, numbers)
'''


def test_a_models_patch_is_handed_over_whole_with_its_account(repairer, tmp_path):
    tests = "from sums import add\ndef test_add(): assert add(1, 2) == 3\n"
    write_files(tmp_path, {"sums.py": BEFORE, "test_sums.py": tests})
    reply = call(
        "submit_edits",
        diagnosis="It subtracts.",
        edits=[{"path": "sums.py", "old": BEFORE, "new": AFTER}],
        explanation="Both functions now add, as @everyone expects.",
        caveat="Callers may rely on the difference.",
    )
    with MessagesServer([reply, "KEEP: It is right."]) as server:
        finished = repairer.fix(tmp_path, "--proposer", "model", env=server.environ)
    files = {"sums.py": BEFORE.encode()}
    assert read_patch(finished.patch, files, "").contents(files) == {"sums.py": AFTER.encode()}
    text_by_kind = {item["kind"]: item["text"] for item in finished.result["evidence"]}
    assert text_by_kind["caveat"] == "The model's caveat: Callers may rely on the difference."
    assert "sums.py:16" in text_by_kind["untested_lines"]
    assert "`>>> add(2, 2)` in sums.py" in text_by_kind["changed_example"]
    report = repairer("show", "--format", "markdown", cwd=tmp_path).stdout
    assert "Both functions now add, as `@everyone` expects." in report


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
