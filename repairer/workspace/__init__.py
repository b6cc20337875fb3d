"""The user's folder: its snapshot, its history, and the one way to write to it."""
