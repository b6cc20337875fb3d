"""Refuses patches that change the judge instead of the code."""
