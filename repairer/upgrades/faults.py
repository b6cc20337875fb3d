"""Reads from a failure which name outside the project it is about."""

import ast
import posixpath
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache, partial
from itertools import pairwise

from repairer.locate.evidence import FROM_COMMANDS
from repairer.patch.patch import Files
from repairer.python.source import unparse
from repairer.upgrades.asyncio_constructs import ASYNCIO_CONSTRUCTS
from repairer.upgrades.names import FileNames, is_within, last_part, top_level
from repairer.upgrades.numpy_constructs import NUMPY_CONSTRUCTS
from repairer.upgrades.pandas_constructs import PANDAS_CONSTRUCTS
from repairer.upgrades.pytest_constructs import PYTEST_CONSTRUCTS
from repairer.upgrades.python_constructs import PYTHON_CONSTRUCTS
from repairer_sandboxes.messages import Failure, Frame, TestId, TestReport

CONSTRUCTS = (
    PYTHON_CONSTRUCTS
    | PYTEST_CONSTRUCTS
    | ASYNCIO_CONSTRUCTS
    | PANDAS_CONSTRUCTS
    | NUMPY_CONSTRUCTS
)

_MISSING = re.compile(r"(?:has no attribute|cannot import name|^name) '(\w+)'")
_NO_MODULE = re.compile(r"No module named '(?P<module>[\w.]+)'")
_NO_ATTRIBUTE = re.compile(r"module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'")
_MISSING_IN_MODULE = (
    _NO_MODULE,
    _NO_ATTRIBUTE,
    re.compile(r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'"),
)
_IMPORTED_FROM = re.compile(r"cannot import name '\w+' from '(\w+)")
_NO_KEYWORD = re.compile(
    r"'(\w+)' is an invalid keyword|(?:unexpected|unknown) keyword arguments?(?:[\w. ]*:)?\W+(\w+)",
    re.IGNORECASE,
)
_NO_ARGUMENT = re.compile(r"(\w+)\(\) missing 1 required [\w-]+ argument: '(\w+)'")
_REFUSER = re.compile(r"(\w+)[\w.<>]*\(\) (?:got|missing|takes) ")
_METHOD = re.compile(r"(\w+)\.(\w+)\(\) ")
_LOOKUP_ERRORS = ("AttributeError", "ImportError", "ModuleNotFoundError", "NameError")
_ERROR_LINE = re.compile(r"^(?:E +)?(?:\w+\.)*(\w+(?:Error|Warning)): (.*)", re.MULTILINE)
_HANDLED = re.compile(
    r"^\(while handling (?P<kind>\w+) at (?P<path>.+?):(?P<line>\d+): (?P<message>.*)\)$", re.M
)
RETIREMENT = re.compile(
    r"deprecat|removed|removal|renamed|\bmoved|no longer|now available|superseded|replaces"
    r"|(?:formerly|previously) (?:called|named|known)",
    re.IGNORECASE,
)


class Kind(Enum):
    """What a fault is about."""

    NAME = auto()  # A module, or something that is reached through an import.
    MEMBER = auto()  # An attribute of an object whose class is from outside.
    KEYWORD = auto()  # A keyword argument.
    ARGUMENT = auto()  # A call lacks an argument that is now required.
    CONSTRUCT = auto()  # One of `CONSTRUCTS`, whose key is the name.
    CALL = auto()  # Outside code raised, or refused its arguments. That is often the caller's bug.


@dataclass(frozen=True)
class Fault:
    """A use of something outside the project that fails. Faults of the same name are equal."""

    kind: Kind
    name: str  # Qualified. A member's is under the first class from outside the project.
    keyword: str = ""  # The parameter that is refused, or missing.
    message: str = field(default="", compare=False)
    is_warning: bool = field(default=False, compare=False)
    path: str = field(default="", compare=False)
    line: int = field(default=0, compare=False)
    classes: tuple[str, ...] = field(default=(), compare=False)  # The object's, with its bases.
    through: str = field(default="", compare=False)  # The package whose own code uses the name.
    callee: str = field(default="", compare=False)  # What the failing line passes the keyword to.
    failure: Failure | None = field(default=None, compare=False)  # For a construct.

    @property
    def label(self) -> str:
        """The name as messages show it."""
        if self.kind is Kind.CONSTRUCT:
            return self.name
        if self.kind is Kind.ARGUMENT:
            return f"`{self.name}` without `{self.keyword}`"
        return f"`{self.name}({self.keyword}=…)`" if self.keyword else f"`{self.name}`"

    @property
    def is_missing_module(self) -> bool:
        return self.kind is Kind.NAME and bool(_NO_MODULE.match(self.message))

    @property
    def is_missing_attribute(self) -> bool:
        return self.kind is Kind.NAME and bool(_NO_ATTRIBUTE.match(self.message))

    @property
    def word(self) -> str:
        """The identifier that a text about the fault would mention."""
        return self.keyword or last_part(self.name)

    @property
    def place(self) -> str:
        place = f"{self.path}:{self.line}"
        return f"{self.through} (reached from {place})" if self.through else place


def find_faults(reports: Iterable[TestReport], files: Files) -> dict[TestId, Fault]:
    """Return the fault of each failing test that has one."""
    own = cache(partial(own_modules, files))
    names_in = cache(partial(FileNames, files))
    fault_by_error: dict[tuple[object, ...], Fault | None] = {}

    def first_fault(failure: Failure) -> Fault | None:
        if fault := _refused_construct(failure, files):
            return fault
        for frame, error in _errors(failure):
            key = (frame.path, frame.line, error.message)
            if key not in fault_by_error and frame.path.endswith(".py") and frame.path in files:
                faults = _ErrorSite(error, frame, names_in(frame.path), own()).faults()
                outside = (fault for fault in faults if top_level(fault.name) not in own())
                fault_by_error[key] = next(outside, None)
            if fault := fault_by_error.get(key):
                return _where_passed(fault, failure, files) if fault.keyword else fault
        return None

    found = {report.id: first_fault(report.failure) for report in reports if report.failure}
    return {test: fault for test, fault in found.items() if fault}


def _where_passed(fault: Fault, failure: Failure, files: Files) -> Fault:
    """Move a keyword's fault to the call that names the keyword, if others only forward it."""
    frames = [f for f in reversed(failure.frames) if f.path.endswith(".py") and f.path in files]
    for inner, outer in pairwise(frames) if fault.kind is Kind.KEYWORD else ():
        if fault.keyword in _keywords_at(inner, files):
            break
        if fault.keyword in _keywords_at(outer, files):
            return replace(fault, path=outer.path, line=outer.line, callee=inner.function)
    return fault


def _keywords_at(frame: Frame, files: Files) -> set[str | None]:
    nodes = FileNames(files, frame.path).nodes_at(frame.line)
    return {each.arg for node in nodes if isinstance(node, ast.Call) for each in node.keywords}


def _refused_construct(failure: Failure, files: Files) -> Fault | None:
    for error in filter(None, (failure, _handled(failure))):
        for name, construct in CONSTRUCTS.items():
            if place := construct.find(error, files):
                path, line = place
                return Fault(Kind.CONSTRUCT, name, path=path, line=line, failure=error)
    return None


def _handled(failure: Failure) -> Failure | None:
    """Return the error that was being handled, such as a failed import in a plugin loader."""
    if found := _HANDLED.search(failure.message):
        frame = Frame(found["path"], int(found["line"]), "", "")
        return Failure(found["kind"], found["message"], (frame,))
    return None


def _errors(failure: Failure) -> Iterator[tuple[Frame, Failure]]:
    """Yield each error with a frame that may have raised it. A command's output may hold many."""
    if failure.kind in FROM_COMMANDS:
        for kind, message in dict.fromkeys(_ERROR_LINE.findall(failure.output)):
            if kind in _LOOKUP_ERRORS or RETIREMENT.search(message):
                yield from ((frame, Failure(kind, message)) for frame in failure.frames)
    elif failure.kind not in ("AssertionError", "Failed", "SyntaxError"):
        is_about_name = failure.kind in (*_LOOKUP_ERRORS, "TypeError")
        errors: list[tuple[Frame, Failure]] = []
        if is_about_name or failure.raised_in or RETIREMENT.search(failure.message):
            errors += ((frame, failure) for frame in failure.frames[-1:])
        if (handled := _handled(failure)) and handled.kind in _LOOKUP_ERRORS:
            errors.append((handled.frames[0], handled))
        # A fallback to another name in the same package is for versions older than the first name.
        packages = _IMPORTED_FROM.findall(failure.message)
        yield from reversed(errors) if len(packages) > len(set(packages)) else errors


def own_modules(files: Files) -> set[str]:
    """Return the top-level names under which the project's own code may be imported."""
    names = {"", "builtins", "__main__"}  # The first is that of a relative import.
    for path in (path for path in files if path.endswith(".py")):
        while f"{posixpath.dirname(path)}/__init__.py" in files:
            path = posixpath.dirname(path)
        names.add(posixpath.basename(path).removesuffix(".py"))
    return names


class _ErrorSite:
    """An error, and the code on the project's last line in its traceback."""

    def __init__(self, failure: Failure, frame: Frame, names: FileNames, own: set[str]) -> None:
        self._failure = failure
        self._names = names
        self._nodes = names.nodes_at(frame.line)
        self._message = message = failure.message.partition("\n(while handling")[0]
        classes = failure.receiver_classes
        self._outside_class = next((c for c in classes if top_level(c) not in own), None)
        self._fault = partial(
            Fault,
            message=message,
            is_warning=failure.kind.endswith("Warning") or "Deprecat" in failure.kind,
            path=frame.path,
            line=frame.line,
            classes=classes,
        )

    def faults(self) -> Iterator[Fault]:
        """Yield what the error may be about, the likeliest first."""
        message, kind = self._message, self._failure.kind
        if self._is_refused_by_project():
            return
        if kind in _LOOKUP_ERRORS and (module := _NO_MODULE.match(message)):
            imported = (self._names.qualified(n) for n in self._nodes if isinstance(n, ast.alias))
            texts = (str(n.value) for n in self._nodes if isinstance(n, ast.Constant))
            if any(name and is_within(name, module[1]) for name in (*imported, *texts)):
                yield self._fault(Kind.NAME, module[1])
        elif kind in _LOOKUP_ERRORS and (missing := _MISSING.search(message)):
            yield from self._about_name(missing[1])
        elif keyword := _NO_KEYWORD.search(message):
            yield from self._about_keyword(keyword[1] or keyword[2])
            yield from self._about_refusing_function(keyword[1] or keyword[2])
        elif argument := _NO_ARGUMENT.search(message):
            for name in filter(None, (self._names.qualified(c.func) for c in self._calls())):
                if last_part(name) == argument[1]:
                    yield self._fault(Kind.ARGUMENT, name, argument[2])
        elif RETIREMENT.search(message):
            # What is retired is named before its replacement, and `a.b` is about `b`.
            for word in re.findall(r"\w+\b(?![.:]\w)", message):
                yield from self._about_keyword(word)
                is_prose = word.isalpha() and word.islower() and f" {word} " in message
                yield from self._about_name(word, is_prose)
        yield from self._in_dependency()
        yield from self._about_call()

    def _is_refused_by_project(self) -> bool:
        """Return whether outside code only passed the arguments on, to a function of ours."""
        refuser = _REFUSER.match(self._message)
        callees = {last_part(unparse(call.func)) for call in self._calls()}
        if refuser is None or refuser[1] in callees:
            return False
        files, definition = self._names.files, re.compile(rf"(def|class) {refuser[1]}\b".encode())
        return any(definition.search(files[path]) for path in files if path.endswith(".py"))

    def _about_name(self, word: str, is_prose: bool = False) -> Iterator[Fault]:
        for node in self._nodes:
            # "A naive datetime is deprecated" is not about the `datetime` of `datetime.now()`.
            if is_prose and isinstance(self._names.code.parent[node], ast.Attribute):
                continue
            name = self._names.qualified(node) or ""
            if last_part(name) == word:
                yield self._fault(Kind.NAME, name)
            elif isinstance(node, ast.alias) and word in (parts := name.split(".")):
                yield self._fault(Kind.NAME, ".".join(parts[: parts.index(word) + 1]))
            elif isinstance(node, ast.Attribute) and node.attr == word and self._outside_class:
                yield self._fault(Kind.MEMBER, f"{self._outside_class}.{word}")

    def _about_keyword(self, word: str) -> Iterator[Fault]:
        for call in self._calls():
            if any(keyword.arg == word for keyword in call.keywords):
                if name := self._names.qualified(call.func):
                    yield self._fault(Kind.KEYWORD, name, word)
                elif isinstance(call.func, ast.Attribute) and self._outside_class:
                    yield self._fault(Kind.KEYWORD, f"{self._outside_class}.{call.func.attr}", word)
                elif method := _METHOD.match(self._message):  # The file may name its class.
                    for owner in self._names.references.values():
                        if last_part(owner) == method[1]:
                            name = f"{owner}.{method[2]}"
                            yield self._fault(Kind.KEYWORD, name, word, classes=(owner,))

    def _about_refusing_function(self, keyword: str) -> Iterator[Fault]:
        """Yield the function that may get the keyword through `**`, or under another name."""
        refuser = _REFUSER.match(self._message)
        for call in self._calls():
            callee, module = last_part(unparse(call.func)), self._failure.raised_in
            name = self._names.qualified(call.func) or (module and f"{module}.{callee}")
            if refuser and not name:
                name = next(self._imported_as(refuser[1]), "")
            if name and any(each.arg in (keyword, None) for each in call.keywords):
                yield self._fault(Kind.KEYWORD, name, keyword, callee=callee)

    def _in_dependency(self) -> Iterator[Fault]:
        """Yield the name that one package needs from another, or from Python."""
        user = top_level(self._failure.raised_in)
        for pattern in _MISSING_IN_MODULE if user and user not in sys.stdlib_module_names else ():
            if (found := pattern.match(self._message)) and top_level(found["module"]) != user:
                name = ".".join(filter(None, (found["module"], found.groupdict().get("name"))))
                yield self._fault(Kind.NAME, name, through=user)

    def _about_call(self) -> Iterator[Fault]:
        raised_in = self._failure.raised_in
        words = set(re.findall(r"\w+", self._message))
        called = list(filter(None, (self._names.qualified(call.func) for call in self._calls())))
        yield from (self._fault(Kind.CALL, name) for name in called if last_part(name) in words)
        if in_package := {name for name in called if top_level(name) == top_level(raised_in)}:
            # Any of several may be the one that raised.
            name = in_package.pop() if len(in_package) == 1 else top_level(raised_in)
            yield self._fault(Kind.CALL, name)
        if raised_in:
            yield self._fault(Kind.CALL, raised_in)
        elif method := _METHOD.match(self._message):  # A class of the project may inherit it.
            yield from (self._fault(Kind.CALL, name) for name in self._imported_as(method[1]))

    def _imported_as(self, word: str) -> Iterator[str]:
        """Yield what the project's files import under this name."""
        files = self._names.files
        for path in (p for p in files if p.endswith(".py") and word.encode() in files[p]):
            names = FileNames(files, path).references.values()
            yield from (name for name in names if last_part(name) == word)

    def _calls(self) -> list[ast.Call]:
        return [node for node in self._nodes if isinstance(node, ast.Call)]
