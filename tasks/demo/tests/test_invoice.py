from invoicing.invoice import Invoice


def test_empty_invoice_costs_nothing():
    assert Invoice(tax_percent=20).total() == 0


def test_small_order_pays_shipping():
    assert Invoice().add(1500, 2).total() == 3495


def test_large_order_ships_free():
    assert Invoice(tax_percent=20).add(5000, 2).total() == 12_000


def test_shipping_is_taxed():
    assert Invoice(tax_percent=20).add(1505, 1).total() == 2400
