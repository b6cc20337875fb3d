"""Patches as values, and as the bytes of a unified diff."""
