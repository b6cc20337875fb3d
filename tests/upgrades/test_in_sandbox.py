import pytest

from repairer.upgrades import in_sandbox


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "heading",
    ["## 2.4", "## [2.4] - 2020-01-02", "## Lib v2.4", "Version 2.4\n-----------", "**2.4**"],
)
def test_a_changelog_entry_has_the_version_of_its_heading(heading, newline):
    text = f"{heading}\n\n* Python 3.6 support.\n* Removed `old`, which\n  was slow.\n* Other.\n"
    entries = in_sandbox._entries(text.replace("\n", newline), "old")
    assert entries == [["2.4", "* Removed `old`, which was slow."]]


def test_a_lazy_object_that_is_not_set_up_still_exists(monkeypatch):
    class Lazy:
        @property
        def __class__(self):
            raise RuntimeError("not configured")

    monkeypatch.setitem(vars(in_sandbox), "settings", Lazy())
    assert in_sandbox.look_up(f"{in_sandbox.__name__}.settings")["exists"]


def test_a_constructor_takes_the_keywords_that_it_passes_on():
    class Base:
        def __init__(self, name): ...

    class Field(Base):
        def __init__(self, default): ...

    class Number(Field):
        def __init__(self, strict, **others): ...

    assert in_sandbox._parameters(Number) == ["strict", "others", "default"]


def test_a_constant_of_an_unrelated_module_is_not_where_a_name_moved(tmp_path, monkeypatch):
    (tmp_path / "markup.py").write_text("import xml_reader\n__version_info__ = (3, 0)\n")
    (tmp_path / "xml_reader.py").write_text("version_info = (2, 6)\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert in_sandbox.moved("markup.version_info") == []
    assert in_sandbox.similar("markup.version_info") == ["markup.__version_info__"]
