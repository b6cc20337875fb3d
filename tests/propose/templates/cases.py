"""At least one repair for each rule: its name, the code with `<<old=>new>>`, and the evidence."""


def f(parameters, *lines):
    """Return the source of a function `f` with these parameters and body lines."""
    return f"def f({parameters}):\n" + "".join(f"    {line}\n" for line in lines)


def undefined(name):
    return {"error": f"NameError: name '{name}' is not defined"}


def lacks(name):
    return {"error": f"AttributeError: 'A' object has no attribute '{name}'"}


EXPECTS_VALUE_ERROR = {"error": "KeyError: 1", "test": "with raises(ValueError, match='bad'): f(1)"}

BROKEN = {"error": "SyntaxError: invalid syntax"}

CASES = [
    ("variable", f("a, b", "return <<a=>b>>"), {}),
    ("variable-throughout", f("a, b", "return <<a * a=>b * b>>"), {}),
    ("global-name", "LOW = 1\nHIGH = 2\n" + f("", "return <<LOW=>HIGH>>"), {}),
    (
        "attribute",
        f("a", "return a.<<left=>right>>"),
        {"types": {"a": "A"}, "members": {"A": ("left", "right")}},
    ),
    ("attribute", f("a", "return a.<<lstrip=>rstrip>>()"), {}),
    ("callee", f("a", "return <<any=>all>>(a)"), {}),
    (
        "add-attribute",
        f("a", "return a<<=>.name>>"),
        {"types": {"a": "A"}, "members": {"A": ("name",)}},
    ),
    ("reuse-expression", f("a, i", "print(a[i])", "return <<0=>a[i]>>"), {}),
    ("assignment-target", f("self, a", "<<b=>self.b>> = a"), {}),
    ("forward-argument", "def g(a, deep=0): pass\n" + f("a, deep", "g(a<<=>, deep=deep>>)"), {}),
    ("forward-argument", f("a, **rest", "g(", "    a,", "<<=>    **rest,\n    >>)"), {}),
    ("sibling-argument", f("a, b", "g(a, safe=True)", "g(b<<=>, safe=True>>)"), {}),
    ("add-argument", f("a", "return sorted(a<<=>, reverse=True>>)"), {}),
    ("drop-argument", f("a", "return g((a)<<, b=1=>>>)"), {}),
    ("swap-arguments", f("a, b", "return f(<<a % b, b=>b, a % b>>)"), {}),
    ("argument-form", "def g(low=0, high=0): pass\n" + f("a", "g(<<low=>high>>=a)"), {}),
    (
        "mutable-default",
        f("a=<<[]=>None>>", "<<=>if a is None:\n        a = []\n    >>return a"),
        {},
    ),
    ("wrap-in-builtin", f("a", "return <<a=>list(a)>>"), {}),
    ("wrap-in-helper", "def _clean(x): pass\n" + f("a", "return <<a=>_clean(a)>>"), {}),
    ("call-method", f("a, b", "return <<a + b=>(a + b).strip()>>"), {}),
    ("clamp", f("a, b", "a = <<b=>max(a, b)>>"), {}),
    ("unwrap", f("a, b", "return 2 * <<abs(a + b)=>(a + b)>>"), {}),
    ("delegate", f("a", "yield <<=>from >>f(a)"), {}),
    ("comparison", f("a, b", "return (a) <<<=><=>> b"), {}),
    ("boundary", f("a", "return len(a) <<== 0=><= 1>>"), {}),
    ("arithmetic", f("a, b", "a <<^=>&>>= b"), {}),
    ("accumulate", f("a, b", "a <<=>+>>= b"), {}),
    ("and-or", f("a, b", "return (a  # or not", "    <<or=>and>> b)"), {}),
    ("swap-operands", f("a, b", "return <<a - b * 2=>b * 2 - a>>"), {}),
    ("drop-operand", f("a", "return 2 * <<(a + 1)=>a>>"), {}),
    ("regroup", f("a, b", "return <<a + b=>(a + b)>> / 2"), {}),
    ("off-by-one", f("a", "return 2 * <<len(a)=>(len(a) - 1)>>"), {}),
    ("add-term", f("a, b", "return a<<=> - b>>"), {}),
    ("concatenate", f("a, b", "return <<=>b + >>a"), {}),
    ("take-part", f("a", "return f(a<<=>[1:]>>)"), {}),
    ("slice-bounds", f("a, i", "return a[<<i:=>:i>>]"), {}),
    ("loop-direction", f("n", "return range(<<n - 1, -1, -1=>n>>)"), {}),
    ("negate", f("a", "if <<not =>>>a: pass"), {}),
    ("drop-clause", f("a, b", "return a<< and b=>>>"), {}),
    ("narrow-condition", f("a, b", "if <<a or g()=>b is not None and (a or g())>>: pass"), {}),
    ("widen-condition", f("a, b", "if a < 0<<=> or not b>>: pass"), {}),
    ("replace-condition", f("a", "while <<True=>a>>: pass"), {}),
    ("truthiness", f("a", "if <<not a=>a is None>>: pass"), {}),
    ("truthiness", f("a, k", "if <<a.get(k)=>k in a>>: pass"), {}),
    ("accepted-types", f("a", "return isinstance(a, <<list=>(list, tuple)>>)"), {}),
    ("accepted-values", f("a", 'return a <<== "y"=>in ("y", "yes")>>'), {"test": "f('yes')"}),
    ("filter-items", f("a", "return [x for x in a<<=> if x is not None>>]"), {}),
    ("branch-keyword", f("a", "<<if=>while>> a: a.pop()"), {}),
    ("condition-else", f("a, b", "if a: g()", "<<else=>elif b>>: h()"), {}),
    ("early-exit", f("a", "<<=>if not a:\n        return 0\n    >># Why.", "return a[0]"), {}),
    (
        "early-exit",
        f("a", '<<=>if a < 0:\n        raise ValueError("bad")\n    >>g(a)'),
        EXPECTS_VALUE_ERROR,
    ),
    ("only-if", f("a", "<<=>if a:\n        >>a.pop()"), {}),
    ("normalise-value", f("a, i", "<<=>if i < 0:\n        i += len(a)\n    >>return g(i)"), {}),
    ("missing-else", f("a", "if a:", "    b = 1", "<<=>else:\n        b = 0\n    >>return b"), {}),
    ("forgiving-lookup", f("a, k", "return a<<[k]=>.get(k, 0)>>"), {"error": "KeyError: 1"}),
    ("strict-lookup", f("a, k", "return a<<.get(k)=>[k]>>"), {}),
    ("fallback", f("a", "return len(a<<=> or []>>)"), {"types": {"a": "list NoneType"}}),
    ("fallback-on-none", f("a", "return a <<or=>if a is not None else>> 5"), {}),
    (
        "choose-value",
        f("a", "return int(a)<<=> if a is not None else None>>"),
        {"types": {"a": "NoneType"}},
    ),
    ("number", f("a", "return a * <<36=>3600>>"), {"compared": ("72", "==", "7200")}),
    ("flag", f("", "return <<True=>False>>"), {}),
    ("base-value", f("", "return <<[]=>[[]]>>"), {}),
    ("shared-rows", f("n", "return <<[[0] * n] * n=>[[0] * n for _ in range(n)]>>"), {}),
    ("container-items", f("a", "return a in ('x', 'y'<<=>, 'z'>>)"), {"test": "f('z')"}),
    (
        "expected-text",
        f("a", 'return f"Hello<<=>,>> {a}"'),
        {"compared": ("'Hello Al'", "==", "'Hello, Al'")},
    ),
    ("other-string", f("a", "return a['<<low=>high>>'], a['high']"), {}),
    ("string-format", f("a", 'return <<=>f>>"{a}!"'), {}),
    ("pattern", 'WORD = r"[a-z<<=>_>>]+"\n', {}),
    ("pattern", 'NUMBER = re.compile("<<=>-?>>\\\\d")\n', {}),
    ("character-set", f("a", 'return a.rstrip(<<=>"/">>)'), {"test": "f('a/')"}),
    (
        "caught-type",
        f("", "try: g()", "except <<OSError=>(OSError, KeyError)>>: pass"),
        {"error": "KeyError: 1"},
    ),
    ("raised-type", f("a", "raise <<KeyError=>ValueError>>(a)"), EXPECTS_VALUE_ERROR),
    (
        "convert-exception",
        f(
            "a",
            "<<g(a)=>try:\n        g(a)\n    except KeyError as error:\n"
            '        raise ValueError("bad") from error>>',
        ),
        EXPECTS_VALUE_ERROR,
    ),
    (
        "copy-statement",
        f("a, b", "for b in b:", "    a.append(b)", "<<=>a.append(b)\n    >>return a"),
        {},
    ),
    ("missing-exit", f("a", "a += 1<<=>\n    return a>>"), {}),
    ("missing-update", f("a", "seen = set()", "<<=>seen.add(a)\n    >>return seen"), {}),
    ("new-statement", f("a", "n = len(a)", "<<=>n += 1\n    >>return n"), {}),
    ("remove-statement", f("a", "<<a.clear()\n    =>>>return a"), {}),
    ("move-statement", f("a", "for x in a:", "    g(x)", "<<    =>>>return a"), {}),
    ("other-exit", f("a", "for x in a:", "    <<break=>continue>>"), {}),
    ("keep-result", f("a", "<<=>a = >>a.strip()", "return a"), {}),
    ("in-place", f("a, b", "a<<=>[:]>> = b"), {}),
    (
        "missing-import",
        '"""Doc."""\nimport abc\n<<=>import math\n>>import os\nx = math.pi\n',
        undefined("math"),
    ),
    ("missing-import", "from math import e<<=>, sqrt>>\nx = sqrt(e)\n", undefined("sqrt")),
    (
        "missing-import",
        "<<=>from tools import g\n\n>>x = g()\n",
        undefined("g") | {"others": {"tools.py": "def g(): pass"}},
    ),
    ("misspelt-name", f("total", "return <<totl=>total>>"), undefined("totl")),
    ("misspelt-name", f("a", "a.<<apend=>append>>(1)"), lacks("apend") | {"types": {"a": "list"}}),
    ("renamed-api", f("a", "return a.<<iteritems=>items>>()"), lacks("iteritems")),
    (
        "broken-import",
        "from urllib import error<<,=>\nfrom urllib.parse import>> quote\n",
        {"error": "ImportError: cannot import name 'quote'"},
    ),
    (
        "initialise",
        f("", "<<=>n = 0\n    >>g(n)", "n += 1"),
        {"error": "UnboundLocalError: local variable 'n'"},
    ),
    ("syntax", f("a", "if a<<=>:>>  # Why.", "    pass"), BROKEN),
    ("syntax", f("a", "b = g(a<<=>)>>", "return b"), BROKEN),
    ("syntax", f("a", "if a =<<=>=>> 1:", "    pass"), BROKEN),
    ("syntax", f("a", "b = a", "<<  =>>>return b"), BROKEN),
    ("syntax", f("a", "if a<<=>:>>", "    pass", "", "for b in a<<=>:>>", "    pass"), BROKEN),
]
