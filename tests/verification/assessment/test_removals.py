import pytest

from repairer.python.source import Source
from repairer.verification.assessment.changed_code import ChangedFile
from repairer.verification.assessment.removals import removal_evidence

METHOD = "    def show(self, text, width):\n        return text[:width]\n"
SIBLINGS = "".join(f"    def {name}(self, text, width): ...\n" for name in ("wrap", "pad"))


def findings(old, *edit):
    file = ChangedFile("a.py", Source(old.encode()), Source(old.replace(*edit).encode()))
    return [each.text for each in removal_evidence([file])]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (f"class Plain:\n{METHOD}", ["With it nothing in a.py uses `width` any more."]),
        (f"class Plain(Style):\n{METHOD}", []),
        (f"class Plain:\n{METHOD}{SIBLINGS}", []),
    ],
)
def test_a_parameter_may_go_unused_if_an_interface_imposes_it(source, expected):
    assert findings(source, "text[:width]", "text") == expected


def test_a_new_parameter_must_be_used():
    assert findings(f"class Plain:\n{METHOD}", "width):", "width, fill=None):") == [
        "It adds the parameter `fill` to `Plain.show`, but never uses it."
    ]
