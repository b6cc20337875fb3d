"""Improving the repair instructions from their own failures."""
