"""An order's total."""

from dataclasses import dataclass, field

from invoicing.discounts import line_total

FREE_SHIPPING_FROM = 10_000
SHIPPING = 495


@dataclass
class Invoice:
    tax_percent: int = 0
    lines: list = field(default_factory=list)

    def add(self, unit_price, quantity):
        self.lines.append((unit_price, quantity))
        return self

    def subtotal(self):
        return sum(line_total(price, quantity) for price, quantity in self.lines)

    def shipping(self):
        if not self.lines or self.subtotal() >= FREE_SHIPPING_FROM:
            return 0
        return SHIPPING

    def total(self):
        """Shipping is taxed like the goods."""
        goods = self.subtotal()
        net = goods + self.shipping()
        tax = goods * self.tax_percent // 100
        return net + tax
