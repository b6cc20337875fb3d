"""Rules that add, forward, remove and swap the arguments of a call."""

import ast
from collections.abc import Iterator
from itertools import combinations, takewhile

from repairer.propose.templates import inference
from repairer.propose.templates.inference import callee_name
from repairer.propose.templates.ingredients import (
    name_similarity,
    names_available,
    relevance,
    values,
    variables,
)
from repairer.propose.templates.project import parameters
from repairer.propose.templates.rewriting import Edit, Span
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.scope import BUILTINS, free_names
from repairer.propose.templates.site import Site, add_item, call_arguments, remove_item
from repairer.propose.templates.stdlib import OPTIONAL_ARGUMENTS

_REGEX_FUNCTIONS = (
    "compile",
    "match",
    "search",
    "fullmatch",
    "sub",
    "split",
    "findall",
    "finditer",
)


def _with_argument(site: Site, call: ast.Call, text: str, weight: float) -> Edit | None:
    """Return an edit that adds an argument: after the last of its kind, or in declared order."""
    items = call_arguments(call)
    name = text.partition("=")[0]
    if name.isidentifier() and "=" in text:
        if any(keyword.arg == name for keyword in call.keywords):
            return None
        declared = [parameter for parameter, _ in _omitted_parameters(site, call)]
        later = declared[declared.index(name) :] if name in declared else []
        before = list(takewhile(lambda item: getattr(item, "arg", "") not in (None, *later), items))
    else:
        before = items if text.startswith("**") else list(call.args)
    if len(items) == 1 and isinstance(items[0], ast.GeneratorExp):
        return None
    return add_item(site, call, items, before[-1] if before else None, text, weight)


def _omitted_parameters(site: Site, call: ast.Call) -> Iterator[tuple[str, ast.expr | None]]:
    """Yield the callee's parameters that the call does not pass by position, with defaults."""
    callee = callee_name(call)
    if site.scope.owner_class and site.text(call.func) in ("cls", "type(self)", "self.__class__"):
        callee = site.scope.owner_class.name
    elif (
        site.scope.owner_class
        and site.scope.owner_class.bases
        and site.text(call.func) == "super().__init__"
    ):
        callee = inference.dotted(site.scope.owner_class.bases[0]).rpartition(".")[2]
    for signature in site.project.signatures(callee, site.scope.path):
        positional = [each.arg for each in (*signature.posonlyargs, *signature.args)]
        defaults = dict(zip(reversed(positional), reversed(signature.defaults), strict=False))
        keywords = zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
        known = defaults | {each.arg: default for each, default in keywords}
        yield from ((name, known.get(name)) for name in parameters(signature)[len(call.args) :])


@rule(ast.Call, frequency=0.2, precision=0.9)
def forward_argument(site: Site, node: ast.Call) -> Edits:
    """Pass on a value that the caller has: `g(a)` → `g(a, strict=strict)` or `g(a, **kwargs)`."""
    available = variables(site, node)
    passed = {site.text(getattr(item, "value", item)) for item in node.keywords}
    passed |= {site.text(item) for item in node.args}
    for name, _ in _omitted_parameters(site, node):
        for value in available:
            similarity = name_similarity(name, value.text.rpartition(".")[2].lstrip("_"))
            if similarity > 0.3:
                weight = similarity**2 * (0.2 if value.text in passed else 1)
                yield _with_argument(site, node, f"{name}={value.text}", weight)
    if callee_name(node) in BUILTINS or not site.scope.function:
        return
    own = site.scope.function.args
    for field in site.scope.fields:
        if node.keywords and field not in passed:
            keyword = field.removeprefix("self.").lstrip("_")
            yield _with_argument(site, node, f"{keyword}={field}", 0.005)
    for name in parameters(own):
        if name not in passed:
            weight = 0.02 if site.scope.reads[name] else 0.4
            yield _with_argument(site, node, f"{name}={name}", weight)
    for stars, rest in (("*", own.vararg), ("**", own.kwarg)):
        if rest and rest.arg not in passed and f"*{rest.arg}" not in passed:
            weight = 0.1 if site.scope.reads[rest.arg] else 1
            yield _with_argument(site, node, stars + rest.arg, weight)


def _is_double_starred(item: ast.AST) -> bool:
    return isinstance(item, ast.keyword) and item.arg is None


@rule(ast.Call, frequency=0.1, precision=0.8)
def sibling_argument(site: Site, node: ast.Call) -> Edits:
    """Add an argument that another call of the function passes: `g(b)` → `g(b, safe=True)`."""
    names = site.variables(node)
    for other in site.code.find_all(ast.Call):
        if other is node or callee_name(other) != callee_name(node):
            continue
        extra = [*other.args[len(node.args) : len(node.args) + 1], *other.keywords]
        for item in extra:
            if _is_double_starred(item) and any(map(_is_double_starred, node.keywords)):
                continue
            if names_available(site, free_names(item), names) and item not in node.keywords:
                weight = relevance(site, [other]) * (1 if item in other.keywords else 0.3)
                yield _with_argument(site, node, site.code.single_line(item), weight)


@rule(ast.Call, frequency=0.07, precision=0.7)
def add_argument(site: Site, node: ast.Call) -> Edits:
    """Add an optional or missing argument: `sorted(xs)` → `sorted(xs, reverse=True)`."""
    name = callee_name(node)
    omitted = list(_omitted_parameters(site, node))
    yield from _stdlib_options(site, node)
    for parameter, default in omitted:
        if isinstance(flag_default := getattr(default, "value", ""), bool):
            yield _with_argument(site, node, f"{parameter}={not flag_default}", 0.4)
        elif isinstance(default, ast.Constant) and default.value is None:
            yield from (_with_argument(site, node, f"{parameter}={b}", 0.03) for b in (True, False))
        for value in variables(site, node)[:6]:
            yield _with_argument(site, node, f"{parameter}={value.text}", value.weight * 0.02)
    lacking = any("argument" in error.message for error in site.errors)
    if lacking or omitted or name in (*OPTIONAL_ARGUMENTS, "find", "index", "strip", "sum"):
        for value in values(site, node)[:15]:
            weight = value.weight * (0.5 if lacking else 0.04)
            yield _with_argument(site, node, value.text, weight)
            if node.args and (lacking or name in ("range", "min", "max")):
                yield add_item(site, node, call_arguments(node), None, value.text, weight / 2)
    if name == "range" and len(node.args) == 1:
        yield add_item(site, node, call_arguments(node), None, "1", 0.5)


def _stdlib_options(site: Site, call: ast.Call) -> Edits:
    """Yield edits that add a common option of a standard-library function."""
    name = callee_name(call)
    max_positional = 3 if name in ("getattr", "range", "replace") else 2
    for text in OPTIONAL_ARGUMENTS.get(name, ()):
        if "=" in text or len(call.args) < max_positional:
            yield _with_argument(site, call, text.replace('"', site.code.quote), 0.25)
    if name in _REGEX_FUNCTIONS and inference.dotted(call.func).startswith("re."):
        keyword = "" if name == "compile" else "flags="
        for flag in ("IGNORECASE", "DOTALL", "MULTILINE", "ASCII"):
            yield _with_argument(site, call, f"{keyword}re.{flag}", 0.2)


@rule(ast.Call, frequency=0.04, precision=0.6)
def drop_argument(site: Site, node: ast.Call) -> Edits:
    """Remove an argument: `g(a, b=1)` → `g(a)`."""
    items = call_arguments(node)
    excess = any("argument" in error.message for error in site.errors)
    optional = callee_name(node) in OPTIONAL_ARGUMENTS or callee_name(node).endswith("strip")
    for item in items:
        likely = excess or isinstance(item, ast.keyword) or (optional and item is items[-1])
        if likely or items[1:]:
            yield remove_item(site, items, item, 0.6 if likely else 0.1)


@rule(ast.Call, frequency=0.07, precision=0.85)
def swap_arguments(site: Site, node: ast.Call) -> Edits:
    """Exchange two arguments, or an argument and the receiver: `g(a, b)` → `g(b, a)`."""
    if callee_name(node) in ("min", "max", "isinstance"):
        return
    passed = [arg for arg in node.args if not isinstance(arg, ast.Starred)]
    passed += [keyword.value for keyword in node.keywords if keyword.arg]
    for one, other in combinations(passed[:6], 2):
        yield site.swap(one, other, inference.type_match(site.types(one), site.types(other)) ** 0.5)
    if isinstance(node.func, ast.Attribute) and len(passed) == 1:
        receiver = node.func.value
        fit = inference.type_match(site.types(receiver), site.types(passed[0]))
        yield site.swap(receiver, passed[0], fit**2 / 3)


@rule(ast.Call, frequency=0.02, precision=0.75)
def argument_form(site: Site, node: ast.Call) -> Edits:
    """Pass the same value differently: `g(low=a)` → `g(high=a)`, or `g(xs)` ↔ `g(*xs)`."""
    taken = {keyword.arg for keyword in node.keywords}
    others = [name for name, _ in _omitted_parameters(site, node) if name not in taken]
    for keyword in node.keywords:
        if keyword.arg is None:
            continue
        start = site.code.span(keyword)[0]
        stop = start + len(keyword.arg)
        for name in others:
            yield site.splice(node, start, stop, name, 0.1 + name_similarity(name, keyword.arg))
    for argument in node.args:
        start, stop = site.code.span(argument)
        if isinstance(argument, ast.Starred):
            yield site.splice(node, start, stop, site.text(argument)[1:], 0.3)
        elif (
            isinstance(argument, ast.Name | ast.Attribute)
            and site.code.source.text[start - 2 : start] != "(("
        ):
            text = site.text(argument)
            if site.types(argument) & inference.SEQUENCE:
                yield site.splice(node, start, stop, f"*{text}", 0.1)
            if argument is not node.args[-1]:
                continue  # A positional argument cannot follow a keyword.
            for name in others:
                yield site.splice(
                    node, start, stop, f"{name}={text}", 0.05 + name_similarity(name, text)
                )


@rule((ast.FunctionDef, ast.AsyncFunctionDef), frequency=0.1, precision=0.7)
def mutable_default(site: Site, node: ast.FunctionDef) -> Edits:
    """Stop sharing a default between calls: `xs=[]` → `xs=None` and `if xs is None: xs = []`."""
    pairs = zip(reversed(node.args.args), reversed(node.args.defaults), strict=False)
    body = node.body[1:] if ast.get_docstring(node) and node.body[1:] else node.body
    for parameter, default in pairs:
        if site.types(default) & inference.MUTABLE and site.code.stands_alone(body[0]):
            name = parameter.arg
            lines = [
                f"if {name} is None:",
                *site.indented(f"{name} = {site.code.single_line(default)}"),
            ]
            at = site.code.line_start(body[0].lineno)
            fresh = Span(at, at, site.render(lines, site.code.indent(body[0])))
            spans = (Span(*site.code.span(default), "None"), fresh)
            yield Edit(spans, 1, f"make a new `{name}` for each call")
