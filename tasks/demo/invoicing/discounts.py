"""Volume discounts."""

# From this many units on, this many percent off. The largest tier comes first.
TIERS = [(100, 15), (50, 10), (10, 5)]


def discount_percent(quantity):
    for minimum, percent in TIERS:
        if quantity > minimum:
            return percent
    return 0


def line_total(unit_price, quantity):
    if quantity < 0:
        raise ValueError("a quantity cannot be negative")
    full_price = unit_price * quantity
    return full_price - full_price * discount_percent(quantity) // 100
