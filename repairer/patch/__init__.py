"""Patches, and reading and writing them as unified diffs."""
