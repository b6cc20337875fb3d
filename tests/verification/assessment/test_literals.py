import pytest

from repairer.python.source import Source
from repairer.verification.assessment.changed_code import ChangedFile
from repairer.verification.assessment.literals import TargetValues, literal_evidence, new_literals


@pytest.mark.parametrize(
    ("old", "new", "is_copied"),
    [
        ("UNITS = ('mile', 'yard', 'foot')", "UNITS = ('mile', 'yard', 'foot', 'inch')", False),
        ("UNITS = {'a': 0, 'b': 0, 'c': 0}", "UNITS = {'a': 0, 'b': 0, 'c': 0, 'inch': 0}", False),
        ("UNITS = ('mile', 'yard', 'foot')", "UNITS = ('mile', 'yard', 'foot', '3 inch')", True),
        ("UNITS = ()", "UNITS = ('mile', 'yard', 'foot', 'inch')", True),
        ("__version__ = '1.0'", "__version__ = '1.1'", False),
        ("NEW = False", "NEW = sys.version_info >= (3, 14)", False),
        ("KNOWN = '1.0'", "KNOWN = '1.1'", True),
    ],
)
def test_a_version_or_a_word_that_joins_a_table_is_no_copy_of_the_input(old, new, is_copied):
    file = ChangedFile("units.py", Source(old.encode()), Source(new.encode()))
    evidence = literal_evidence(new_literals(file), TargetValues(inputs=["3 inch", "1.1", 3]))
    assert (evidence is not None) == is_copied
