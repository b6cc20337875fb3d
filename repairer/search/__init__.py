"""The tree search. Start reading at `Scheduler.run` in scheduler.py."""
