"""One run from start to stop. This package connects the snapshot, verifier and search."""
