"""Comparing ways to repair on a suite of tasks with known fixes."""
