"""Failures that an upgraded dependency or a newer Python causes, and their repair.

`faults` reads which outside name a failure is about, `replacements` finds what took its place,
`uses` finds the uses, `rewriting` changes them, and `migration` repeats that while new faults
appear. `causes` names the package, `bisection` finds the release by running the tests, and `bounds`
infers it otherwise.
"""
