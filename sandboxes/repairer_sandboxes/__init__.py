"""Places where untrusted tests run, behind one protocol."""
