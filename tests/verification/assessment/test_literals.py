import pytest

from repairer.python.source import Source
from repairer.verification.assessment.changed_code import ChangedFile
from repairer.verification.assessment.literals import LiteralChecks, new_literals
from repairer.verification.assessment.target_values import TargetValues
from repairer.verification.assessment.vocabulary import Vocabulary

OTHER_MODULE = b'''def draw_table(rows):\n    """As in 3 inch by John."""\n    return "border"\n'''
INPUTS = ["3 inch", "1.1", 3, "John's table: copy the border", "caption", "yard", "a%3ab i"]


def objection(old, new):
    file = ChangedFile("units.py", Source(old.encode()), Source(new.encode()))
    vocabulary = Vocabulary([file], [OTHER_MODULE], ["test_caption"])
    checks = LiteralChecks(new_literals(file), vocabulary, TargetValues(INPUTS, INPUTS))
    evidence = checks.evidence()
    return evidence and evidence.kind


def objection_to_line(line):
    return objection("def f(x):\n    return x * 5\n", f"def f(x):\n    {line}\n    return x * 5\n")


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("UNITS = ('mile', 'foot')", "UNITS = ('mile', 'foot', 'inch')", None),
        ("UNITS = {'mile': 0}", "UNITS = {'mile': 0, 'inch': 0}", None),
        ("UNITS = ()", "UNITS = ('mile', 'foot', 'inch')", None),
        ("UNITS = ''", "UNITS = 'mile|inch'", None),
        ("CODES = (5, 9)", "CODES = (3, 5, 9)", None),
        ("__version__ = '1.0'", "__version__ = '1.1'", None),
        ("NEW = False", "NEW = sys.version_info >= (3, 14)", None),
        ("UNITS = ('mile', 'foot')", "UNITS = ('mile', 'foot', '3 inch')", "test_literal"),
        ("UNITS = ()", "UNITS = ('yard', 'inch')", "test_literal"),
        ("UNITS = ''", "UNITS = 'yard|inch'", "test_literal"),
        ("KNOWN = '1.0'", "KNOWN = '1.1'", "test_literal"),
    ],
)
def test_a_version_or_one_of_a_kind_is_no_copy_of_the_input(old, new, kind):
    assert objection(old, new) == kind


@pytest.mark.parametrize("word", ["table", "border", "copy", "caption", ":"])
def test_a_word_of_the_project_or_of_python_is_no_copy_of_the_input(word):
    assert objection_to_line(f"if {word!r} in x: return") is None


@pytest.mark.parametrize("text", ["John", "inch", "copy the border", r"john\S+\s"])
def test_other_words_and_whole_phrases_are_copies(text):
    assert objection_to_line(f"if re.search({text!r}, x): return") == "test_literal"


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("x = x.replace('%3a', '%3A')", "test_literal"),
        ("x = '%3a' % x", None),
        ("x = x.get('inch') or x['yard']", None),
        ("if x.tag == 'i': return", None),
    ],
)
def test_an_escape_is_a_copy_but_no_format_key_or_letter(line, kind):
    assert objection_to_line(line) == kind


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("if len(x) == 4: return", "unexplained_number"),
        ("x = max(x, 6)", "unexplained_number"),
        ("if len(x) >= 6 and x[-6]: return", None),
        ("x = x[9:]", None),
        ("x = x * 1000 & 0xFF", None),
        ("x = x // 5", None),
        ("retries = 6", None),
    ],
)
def test_a_number_needs_a_name_a_convention_or_a_precedent(line, kind):
    assert objection_to_line(line) == kind
