import pytest

from repairer.propose.model.memory import Memory
from tests.search.searches import Model
from tests.support.messages_server import refusal

LESSON = "The fault is not in negate alone."


def test_a_failed_branch_leaves_a_lesson_for_the_next(start, tmp_path):
    model = Model("a0", "b0", "c1", "d3", lesson=[LESSON])
    search = start(model).finish()
    assert search.purposes == ["draft", "revise", "lesson", "draft", "revise"]
    assert all(f">\n{name}\n" in model.asked["lesson"][0].text for name in ("a0", "b0"))
    assert [LESSON in r.text for r in model.asked["patch"]] == [False, False, True, True]
    assert not (tmp_path / "runs/lessons").exists()


def test_the_search_can_do_without_a_lesson(start):
    search = start(Model("a0", "b0", "c3", lesson=[refusal()])).finish()
    assert (search.accepted, search.state.lessons) == ("c3", [])


def test_lessons_last_across_runs_until_they_are_cleared(start, directory, repairer):
    def first_prompt(**options):
        search = start(Model("a0"), runs_dir=runs_dir, max_candidates=1, **options).finish()
        return search.server.requests[0].text

    runs_dir = str(repairer.runs_dir)
    model = Model("a0", "b0", "c3", lesson=[f"{LESSON}\n\x1b[2J"])
    start(model, runs_dir=runs_dir, memory=True).finish()
    assert LESSON in first_prompt(memory=True)
    assert LESSON not in first_prompt()
    assert repairer("lessons", directory).stdout == f"- {LESSON} \\x1b[2J\n"
    assert Memory(repairer.runs_dir, directory.parent).read() == []
    assert "Deleted the lessons" in repairer("lessons", directory, "--clear").stdout
    assert LESSON not in first_prompt(memory=True)


def test_memory_keeps_the_newest_eight_short_lessons(tmp_path):
    memory = Memory(tmp_path, tmp_path)
    for number in [*range(12), 4]:
        memory.add(f"{number} {'word ' * 500}")
    assert [lesson.split()[0] for lesson in memory.read()] == [*map(str, range(5, 12)), "4"]
    assert max(map(len, memory.read())) == 400


@pytest.mark.parametrize("stored", [b"{", b'{"format": 2}'])
def test_unreadable_lessons_are_a_warning_and_are_left_alone(start, directory, tmp_path, stored):
    memory = Memory(tmp_path / "runs", directory)
    memory.file.parent.mkdir(parents=True)
    memory.file.write_bytes(stored)
    search = start(Model("a0", "b0", "c3"), memory=True).finish()
    assert search.accepted == "c3"
    assert "repairer lessons --clear" in search.warnings
    assert memory.file.read_bytes() == stored
    assert memory.clear()
