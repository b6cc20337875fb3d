"""Fault localisation: ranks the lines that are most likely to cause the failures."""
