from tests.support.messages_server import MessagesServer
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
