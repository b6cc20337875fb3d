import random

import pytest

from repairer.patch.patch import Patch, PatchedFiles

FILES = {"a.py": b"1\n2\n3\n4\n5\n", "b.py": b"x\n"}


def test_unchanged_files_make_the_empty_patch():
    assert not Patch.between(FILES, {"a.py": FILES["a.py"], "never.py": None})


def test_size_counts_a_replaced_line_once():
    patch = Patch.between(FILES, {"a.py": b"1\ntwo\n3\n5\n", "b.py": None, "c.py": b"no end"})
    assert (patch.size, patch.paths) == (4, ("a.py", "b.py", "c.py"))


def test_patched_lines_map_back_to_the_original():
    (change,) = Patch.between(FILES, {"a.py": b"1\na\nb\n3\n5\n"}).changes
    assert [change.original_line(line) for line in range(1, 6)] == [1, 2, 2, 3, 5]


def test_edits_to_a_patched_view_are_against_the_snapshot():
    view = PatchedFiles(FILES, Patch.between(FILES, {"b.py": None, "c.py": b"new\n"}))
    assert (sorted(view), len(view), "b.py" in view) == (["a.py", "c.py"], 2, False)
    assert view.edited({"b.py": b"x\n"}).contents(FILES) == {"c.py": b"new\n"}


def test_scattered_edits_in_a_long_file_stay_one_line_each():
    old = [b"%d\n" % n if n % 4 else b"\n" for n in range(20_000)]
    new = [b"changed\n" if n % 20 == 1 else line for n, line in enumerate(old)]
    assert Patch.between({"f": b"".join(old)}, {"f": b"".join(new)}).size == 1000


@pytest.mark.parametrize("seed", range(5))
def test_a_long_file_with_moved_and_repeated_lines_comes_out_exactly(seed):
    rng = random.Random(seed)
    old = [b"%d\n" % rng.randrange(2000) for _ in range(2000)]
    new = list(old)
    for _ in range(30):
        source, target = rng.randrange(2000), rng.randrange(2000)
        new[target : target + rng.randrange(9)] = old[source : source + rng.randrange(9)]
    files, changed = {"f": b"".join(old)}, {"f": b"".join(new)}
    assert Patch.between(files, changed).contents(files) == changed
