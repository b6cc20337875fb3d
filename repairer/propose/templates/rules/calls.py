"""Arguments added, forwarded, dropped and swapped."""

import ast
from collections.abc import Iterator
from itertools import combinations, takewhile

from repairer.propose.templates import inference
from repairer.propose.templates.inference import callee_name
from repairer.propose.templates.ingredients import can_say, familiarity, likeness, values, variables
from repairer.propose.templates.project import parameters
from repairer.propose.templates.rewriting import Edit, Span
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.scope import BUILTINS, free_names
from repairer.propose.templates.site import Site, appended, in_order, without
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
    """Adds it after the last argument of its kind; a keyword goes where the callee has it."""
    items = in_order(call)
    name = text.partition("=")[0]
    if name.isidentifier() and "=" in text:
        if any(keyword.arg == name for keyword in call.keywords):
            return None
        declared = [parameter for parameter, _ in _open_parameters(site, call)]
        later = declared[declared.index(name) :] if name in declared else []
        before = list(takewhile(lambda item: getattr(item, "arg", "") not in (None, *later), items))
    else:
        before = items if text.startswith("**") else list(call.args)
    if len(items) == 1 and isinstance(items[0], ast.GeneratorExp):
        return None
    return appended(site, call, items, before[-1] if before else None, text, weight)


def _open_parameters(site: Site, call: ast.Call) -> Iterator[tuple[str, ast.expr | None]]:
    """The callee's parameters that the call leaves out, with their defaults."""
    callee = callee_name(call)
    if site.scope.owner and site.text(call.func) in ("cls", "type(self)", "self.__class__"):
        callee = site.scope.owner.name
    elif site.scope.owner and site.scope.owner.bases and site.text(call.func) == "super().__init__":
        callee = inference.dotted(site.scope.owner.bases[0]).rpartition(".")[2]
    for signature in site.project.signatures(callee, site.scope.path):
        positional = [each.arg for each in (*signature.posonlyargs, *signature.args)]
        defaults = dict(zip(reversed(positional), reversed(signature.defaults), strict=False))
        keywords = zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
        known = defaults | {each.arg: default for each, default in keywords}
        yield from ((name, known.get(name)) for name in parameters(signature)[len(call.args) :])


@rule(ast.Call, prior=0.2, precision=0.9)
def forward_argument(site: Site, node: ast.Call) -> Edits:
    """The callee has a parameter for something that the caller holds."""
    held = variables(site, node)
    passed = {site.text(getattr(item, "value", item)) for item in node.keywords}
    passed |= {site.text(item) for item in node.args}
    for name, _ in _open_parameters(site, node):
        for value in held:
            alike = likeness(name, value.text.rpartition(".")[2].lstrip("_"))
            if alike > 0.3:
                weight = alike**2 * (0.2 if value.text in passed else 1)
                yield _with_argument(site, node, f"{name}={value.text}", weight)
    if callee_name(node) in BUILTINS or not site.scope.function:
        return
    own = site.scope.function.args
    for field in site.scope.fields if node.keywords else ():
        if field not in passed:
            yield _with_argument(
                site, node, f"{field.removeprefix('self.').lstrip('_')}={field}", 0.005
            )
    for name in parameters(own):
        if name not in passed:
            weight = 0.02 if site.scope.reads[name] else 0.4
            yield _with_argument(site, node, f"{name}={name}", weight)
    for stars, rest in (("*", own.vararg), ("**", own.kwarg)):
        if rest and rest.arg not in passed and f"*{rest.arg}" not in passed:
            yield _with_argument(
                site, node, stars + rest.arg, 0.1 if site.scope.reads[rest.arg] else 1
            )


@rule(ast.Call, prior=0.1, precision=0.8)
def sibling_argument(site: Site, node: ast.Call) -> Edits:
    """An argument that another call of the same function passes."""
    names = site.variables(node)
    for other in site.code.every(ast.Call):
        if other is node or callee_name(other) != callee_name(node):
            continue
        extra = [*other.args[len(node.args) : len(node.args) + 1], *other.keywords]
        for item in extra:
            if (
                can_say(site, free_names(item), names)
                and item not in node.keywords
                and (getattr(item, "arg", "") is not None or all(k.arg for k in node.keywords))
            ):
                weight = familiarity(site, [other]) * (1 if item in other.keywords else 0.3)
                yield _with_argument(site, node, site.code.flat(item), weight)


@rule(ast.Call, prior=0.07, precision=0.7)
def add_argument(site: Site, node: ast.Call) -> Edits:
    name = callee_name(node)
    for text in OPTIONAL_ARGUMENTS.get(name, ()):
        if "=" in text or len(node.args) < (3 if name in ("getattr", "range", "replace") else 2):
            yield _with_argument(site, node, text.replace('"', site.code.quote), 0.25)
    if name in _REGEX_FUNCTIONS and inference.dotted(node.func).startswith("re."):
        for flag in ("IGNORECASE", "DOTALL", "MULTILINE", "ASCII"):
            yield _with_argument(site, node, f"{'flags=' * (name != 'compile')}re.{flag}", 0.2)
    left_out = list(_open_parameters(site, node))
    for parameter, default in left_out:
        if isinstance(flag_default := getattr(default, "value", ""), bool):
            yield _with_argument(site, node, f"{parameter}={not flag_default}", 0.4)
        elif isinstance(default, ast.Constant) and default.value is None:
            yield from (_with_argument(site, node, f"{parameter}={b}", 0.03) for b in (True, False))
        for value in variables(site, node)[:6]:
            yield _with_argument(site, node, f"{parameter}={value.text}", value.weight * 0.02)
    lacking = any("argument" in error.message for error in site.errors)
    takes_more = left_out or name in (*OPTIONAL_ARGUMENTS, "find", "index", "strip", "sum")
    for value in values(site, node)[:15] if lacking or takes_more else ():
        weight = value.weight * (0.5 if lacking else 0.04)
        yield _with_argument(site, node, value.text, weight)
        if node.args and (lacking or name in ("range", "min", "max")):
            yield appended(site, node, in_order(node), None, value.text, weight / 2)
    if name == "range" and len(node.args) == 1:
        yield appended(site, node, in_order(node), None, "1", 0.5)


@rule(ast.Call, prior=0.04, precision=0.6)
def drop_argument(site: Site, node: ast.Call) -> Edits:
    items = in_order(node)
    excess = any("argument" in error.message for error in site.errors)
    optional = callee_name(node) in OPTIONAL_ARGUMENTS or callee_name(node).endswith("strip")
    for item in items:
        likely = excess or isinstance(item, ast.keyword) or (optional and item is items[-1])
        if likely or items[1:]:
            yield without(site, items, item, 0.6 if likely else 0.1)


@rule(ast.Call, prior=0.07, precision=0.85)
def swap_arguments(site: Site, node: ast.Call) -> Edits:
    if callee_name(node) in ("min", "max", "isinstance"):
        return
    passed = [arg for arg in node.args if not isinstance(arg, ast.Starred)]
    passed += [keyword.value for keyword in node.keywords if keyword.arg]
    for one, other in combinations(passed[:6], 2):
        yield site.swap(one, other, inference.fit(site.types(one), site.types(other)) ** 0.5)
    if isinstance(node.func, ast.Attribute) and len(passed) == 1:
        receiver = node.func.value
        yield site.swap(
            receiver, passed[0], inference.fit(site.types(receiver), site.types(passed[0])) ** 2 / 3
        )


@rule(ast.Call, prior=0.02, precision=0.75)
def argument_form(site: Site, node: ast.Call) -> Edits:
    """The same value, passed under another keyword or unpacked."""
    taken = {keyword.arg for keyword in node.keywords}
    others = [name for name, _ in _open_parameters(site, node) if name not in taken]
    for keyword in node.keywords:
        start = site.code.span(keyword)[0]
        for name in others if keyword.arg else ():
            stop = start + len(keyword.arg or "")
            yield site.splice(node, start, stop, name, 0.1 + likeness(name, keyword.arg))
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
            for name in others if argument is node.args[-1] else ():
                yield site.splice(node, start, stop, f"{name}={text}", 0.05 + likeness(name, text))


@rule((ast.FunctionDef, ast.AsyncFunctionDef), prior=0.1, precision=0.7)
def mutable_default(site: Site, node: ast.FunctionDef) -> Edits:
    """A list or dict as a default is shared between calls."""
    pairs = zip(reversed(node.args.args), reversed(node.args.defaults), strict=False)
    body = node.body[1:] if ast.get_docstring(node) and node.body[1:] else node.body
    for parameter, default in pairs:
        if site.types(default) & (
            inference.LIST | inference.MAPPING | inference.SET
        ) and site.code.stands_alone(body[0]):
            name = parameter.arg
            lines = [f"if {name} is None:", *site.nested(f"{name} = {site.code.flat(default)}")]
            at = site.code.line_start(body[0].lineno)
            fresh = Span(at, at, site.render(lines, site.code.indent(body[0])))
            spans = (Span(*site.code.span(default), "None"), fresh)
            yield Edit(spans, 1, f"make a new `{name}` for each call")
