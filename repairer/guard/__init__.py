"""Static checks that refuse a patch if it changes or evades the tests. Start at `guard.py`."""
