from repairer.patch.patch import FileChange, Hunk, Patch
from repairer.workspace.history import RecentChange, completed_revert

BEFORE = '''\
import math


class Basket:
    limit = 5

    def total(self):
        """Rounded up to whole cents."""
        rate = 1
        if not self.items:
            return 0
        return self.sum() * rate

    def weight(self):
        unit = 1
        if math.isnan(self.grams):
            return 0
        return self.grams * unit


class Wishlist:
    def total(self):
        if not self.items:
            return 0
        return self.sum()


def unused():
    print("old")
    return 1
'''
GUARD = "        if not self.items:\n            return 0\n"
LOST = ("import math\n", '        """Rounded up to whole cents."""\n', GUARD)
LOST += ("        if math.isnan(self.grams):\n            return 0\n",)


def test_a_revert_takes_along_what_was_lost_with_it_and_keeps_other_work():
    meant = BEFORE.replace("limit = 5", "limit = 9").replace('    print("old")\n', "")
    after = meant
    for lost in LOST:
        after = after.replace(lost, "")
    files = {"shop.py": after.encode()}
    change = RecentChange("commit", {"shop.py": BEFORE.encode()}, files)
    needed = after.replace("        rate = 1\n", f"        rate = 1\n{GUARD}")
    patch = completed_revert(Patch.between(files, {"shop.py": needed.encode()}), files, change)
    assert patch.contents(files)["shop.py"].decode() == meant


def test_an_override_that_changed_in_a_like_way_is_reverted_too():
    before = (
        "class Settings:\n    def get(self, key):\n        return shell[key] or file[key]\n\n\n"
        "class Lazy(Settings):\n    def get(self, key):\n        return lambda: shell or file\n"
    )
    partial = before.replace("shell or file", "file or shell")
    after = partial.replace("shell[key] or file[key]", "file[key] or shell[key]")
    files = {"conf.py": after.encode()}
    change = RecentChange("commit", {"conf.py": before.encode()}, files)
    patch = completed_revert(Patch.between(files, {"conf.py": partial.encode()}), files, change)
    assert patch.contents(files)["conf.py"].decode() == before


def test_an_insertion_is_recognised_on_either_side_of_a_blank_line():
    before = "class A:\n    def f():\n        a()\n        b()\n\n        c()\n\n        d()\n"
    after = before.replace("        a()\n", "").replace("        c()\n\n", "")
    files = {"a.py": after.encode()}
    change = RecentChange("commit", {"a.py": before.encode()}, files)
    for line, text in ((3, b"\n        c()\n"), (4, b"        c()\n\n")):
        patch = Patch((FileChange("a.py", (Hunk.of(line, line, text),)),))
        assert completed_revert(patch, files, change).contents(files)["a.py"].decode() == before
