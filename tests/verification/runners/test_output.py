"""The samples of compilers are what gcc 12, clang 14, go 1.19, tsc 4.8 and javac 17 printed."""

import pytest

from repairer.verification.runners.output import OutputParser

PATHS = ["src/a.c", "src/A.java", "src/a.ts", "m.go", "pkg/m_test.go", "my app/b.py", "x/a.c"]
PARSER = OutputParser(dict.fromkeys(PATHS, b""))
GCC = """\
src/a.c: In function 'f':
src/a.c:1:29: error: 'y' undeclared (first use in this function)
    1 | int f(void) { int u; return y; }
src/a.c:1:29: note: each undeclared identifier is reported only once
src/a.c:2:19: warning: unused variable 'u' [-Wunused-variable]
make: *** [Makefile:4: a.o] Error 1
"""


@pytest.mark.parametrize(
    ("output", "place", "from_compiler"),
    [
        (GCC, ("src/a.c", 1), True),
        ("\x1b[1msrc/a.c:1:29: \x1b[0merror: use of undeclared identifier", ("src/a.c", 1), True),
        ("src/A.java:2: error: incompatible types: String cannot", ("src/A.java", 2), True),
        ("# m\n./m.go:3:23: undefined: y", ("m.go", 3), True),
        ("src/a.ts(1,7): error TS2322: Type 'string' is not", ("src/a.ts", 1), True),
        ("--- FAIL: TestT (0.00s)\n    m_test.go:7: got 6", ("pkg/m_test.go", 7), False),
        ("\tat shop.A.f(A.java:12)\n\tat java.base/B.g(B.java:3)", ("src/A.java", 12), False),
        ("src/a.ts\n  4:1  error  Unexpected var  no-var", ("src/a.ts", 4), False),
        ("my app/b.py:9: error: Missing return", ("my app/b.py", 9), False),
    ],
)
def test_the_place_is_found(output, place, from_compiler):
    (found,) = PARSER.diagnostics(output)
    assert ((found.path, found.line), found.is_compile_error) == (place, from_compiler)


def test_a_file_outside_the_project_or_with_a_namesake_is_no_place():
    assert PARSER.diagnostics("/usr/src/a.c:1:1: error: a\na.c:2:1: error: b") == []
