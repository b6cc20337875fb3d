import pytest

from repairer.python.source import Source
from repairer.verification.assessment.changed_code import ChangedFile
from repairer.verification.assessment.removals import removal_evidence, variable_made_constant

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


@pytest.mark.parametrize(("condition", "is_found"), [("n == 0", False), ("n > 0", True)])
def test_only_a_base_case_may_give_a_constant_for_a_variable(condition, is_found):
    old = f"def power(x, n):\n    if {condition}:\n        return x\n    return x**n\n"
    new = old.replace("return x\n", "return 1\n")
    file = ChangedFile("a.py", Source(old.encode()), Source(new.encode()))
    assert (variable_made_constant(file) is not None) == is_found
