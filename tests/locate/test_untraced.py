from tests.locate.test_rank import rank

CODE = """\
def api(a):
    return kernel(a) + fast(a) if a else plain(a)
@njit(cache=True)
def kernel(a):
    return inner(a)
def inner(a):
    return a
def slow(a):
    return a
fast = numba.njit(slow)
def plain(a):
    return a
@njit
def unused(a):
    return a
def start():
    return library.run(callback)
def callback():
    return 1
@jitclass
class Body:
    def __init__(self):
        self.mass = 1
"""


def suspected(**evidence):
    return {function.qualname: function.score for function in rank(code=CODE, **evidence).functions}


def test_compiled_functions_and_what_they_call_are_suspect():
    found = suspected(ran=[2])
    assert found.keys() == {"api", "kernel", "inner", "slow"}
    assert found["api"] == found["kernel"] == found["slow"] > found["inner"]


def test_a_test_that_calls_compiled_code_itself_makes_it_suspect():
    assert suspected(ran=[12], body="Body()").keys() == {"plain", "Body.__init__"}


def test_a_compiled_function_is_suspect_although_other_tests_run_it_as_python():
    assert "kernel" in suspected(ran=[2], passing=[5])


def test_a_callback_is_more_suspect_if_tracing_is_not_known_to_reach_it():
    found = suspected(ran=[17])
    assert found["start"] > found["callback"]
    assert suspected(ran=[17], passing=[19])["callback"] < found["callback"]
