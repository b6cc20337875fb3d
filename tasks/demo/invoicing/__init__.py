"""Prices orders. All amounts are whole cents."""
