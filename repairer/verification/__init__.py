"""Tests patches: the baseline, staged validation during the search, and final verification."""
