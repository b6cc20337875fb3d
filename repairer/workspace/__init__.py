"""The user's directory: its snapshot, its git history, and applying a patch to it."""
