import pytest

from repairer.patch.patch import Patch
from repairer.verification.overfitting import newly_unused_names

SOURCE = b"""\
@overload
def size(items, extra): ...

def size(items, extra):
    count = len(items)
    _check(count)
    return count + extra

def _check(count):
    assert count
"""


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        (b"count + extra", b"count - extra", []),
        (b"count + extra", b"count", ["extra"]),
        (b"    _check(count)\n", b"", ["_check"]),
    ],
)
def test_only_a_name_that_the_patch_stopped_using_is_reported(old, new, names):
    files = {"m.py": SOURCE}
    patch = Patch.between(files, {"m.py": SOURCE.replace(old, new)})
    assert list(newly_unused_names(patch, files)) == names
