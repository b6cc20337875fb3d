import pytest
from invoicing.discounts import discount_percent, line_total


@pytest.mark.parametrize(("quantity", "percent"), [(1, 0), (9, 0), (11, 5), (49, 5), (250, 15)])
def test_discount_grows_with_quantity(quantity, percent):
    assert discount_percent(quantity) == percent


def test_a_tier_starts_at_its_minimum():
    assert [discount_percent(quantity) for quantity in (10, 50, 100)] == [5, 10, 15]


def test_line_total_takes_the_discount_off():
    assert line_total(200, 20) == 3800


def test_negative_quantity_is_refused():
    with pytest.raises(ValueError, match="negative"):
        line_total(200, -1)
