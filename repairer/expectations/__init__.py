"""`fix --update-tests`: rewrites the tests' expected values after a change that was meant.

`updater` has the loop. It runs the failing tests with their `assertions` instrumented, traces each
expected value to where it is written (`origins`), and edits it there (`values`, `strings`,
`doctests`).
"""
