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
