from repairer.patch.model import Patch, PatchedFiles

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
