import pytest

from repairer.upgrades import older_pythons
from repairer.upgrades.older_pythons import LastSeen
from tests.support.repos import write_files

OLD = """\
raise SystemExit("This must never run.")
def read(text, **options):
    warnings.warn("'codec' is " "ignored")
class Node:
    def kids(self):
        warn("Use 'list(node)' instead.")
"""


@pytest.fixture(autouse=True)
def pythons(tmp_path, monkeypatch):
    sources = {7: OLD, 8: OLD, 9: "def read(text): pass\n"}
    for minor, text in sources.items():
        write_files(tmp_path / f"lib/python3.{minor}", {"os.py": "", "tree/nodes.py": text})
    monkeypatch.setattr(older_pythons, "installation_prefixes", lambda environ: [tmp_path])
    older_pythons._libraries.cache_clear()
    yield
    older_pythons._libraries.cache_clear()


@pytest.mark.parametrize(
    ("name", "keyword", "before", "expected"),
    [
        ("tree.nodes.Node.kids", "", 13, LastSeen(8, ("Use 'list(node)' instead.",))),
        ("tree.Node", "", 9, LastSeen(8, ())),
        ("tree.Node", "", 8, None),
        ("tree.nodes.read", "codec", 13, LastSeen(8, ("'codec' is ignored",))),
        ("tree.nodes.read", "text", 13, LastSeen(9, ())),
        ("tree.nodes.read", "other", 13, None),
        ("/tree.nodes.read", "", 13, None),
    ],
)
def test_the_newest_older_python_that_has_a_name(name, keyword, before, expected):
    assert older_pythons.last_seen(name, keyword, before) == expected
