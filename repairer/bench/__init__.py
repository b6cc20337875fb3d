"""Compares repair methods on a suite of tasks with known fixes."""
