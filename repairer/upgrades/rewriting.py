"""Writes a replacement at every use of the old object in one file."""

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from repairer.patch.patch import Files, Patch, PatchedFiles
from repairer.propose.templates.rewriting import SIGN, Span, apply_spans, required_precedence
from repairer.python.source import FunctionNode, parse, unparse
from repairer.upgrades import django_fixes, six_fixes, stdlib
from repairer.upgrades.constructs import FileEdit, without_keyword, without_lines
from repairer.upgrades.faults import CONSTRUCTS, Kind
from repairer.upgrades.imports import ImportEditor, without_imports_left_unused
from repairer.upgrades.names import (
    Binding,
    FileNames,
    Import,
    is_within,
    last_part,
    root_of,
)
from repairer.upgrades.recipes import RecipeWriter
from repairer.upgrades.replacements import Basis, Replacement
from repairer.upgrades.results import with_adapted_results
from repairer.upgrades.uses import Uses

# These are the same for a time in UTC, whether it is naive or aware.
_INDEPENDENT_OF_ZONE = re.compile(r"year|month|day|hour|minute|(micro)?second|date|time|\w*weekday")


@dataclass(frozen=True)
class Rewritten:
    """A file after one replacement. Its lines are numbered as before it."""

    data: bytes
    lines: list[int]
    left: list[int]  # Uses that may be of the same object, and that stay as they are.


def rewrite(
    files: Files, path: str, replacement: Replacement, failing: Collection[int]
) -> Rewritten:
    """Return the file with the replacement made. `failing` are the lines known to raise the fault.

    A use that a version check or a `try` guards is changed only if it is among those.
    """
    names = FileNames(files, path)
    if replacement.fixer:
        return _by_tool(names, replacement)
    rewriter = _Rewriter(names, replacement, failing)
    spans = rewriter.spans()
    text = apply_spans(names.code.source.text, spans)
    left = rewriter.left | rewriter.uses.uncertain
    if not spans or parse(text) is None:
        return Rewritten(files[path], [], sorted(left | rewriter.lines))
    data = names.code.source.encode(text)
    if replacement.fault.kind is Kind.CONSTRUCT:
        data = without_imports_left_unused(names, FileNames({path: data}, path))
    elif replacement.needs:
        after = PatchedFiles(files, Patch.between(files, {path: data}))
        data = with_adapted_results(FileNames(after, path), replacement.needs)
    return Rewritten(data, sorted(rewriter.lines), sorted(left))


def _by_tool(names: FileNames, replacement: Replacement) -> Rewritten:
    source, fixer = names.code.source, replacement.fixer
    if fixer == six_fixes.SIX:
        text = six_fixes.without_six(names)
    else:
        text = django_fixes.apply_fixer(fixer, source.text, names.path, replacement.version)
    return Rewritten(source.encode(text), sorted(django_fixes.changed_lines(source.text, text)), [])


class _Rewriter:
    def __init__(self, names: FileNames, replacement: Replacement, failing: Collection[int]):
        self.lines: set[int] = set()
        self.left: set[int] = set()
        self.uses = Uses(names, replacement, failing)
        self._names = names
        self._code = names.code
        self._new = replacement
        self._fault = replacement.fault
        self._failing_lines = failing
        self._imports = ImportEditor(names)
        self._replaced: set[ast.AST] = set()  # The `a` of each `a.b.c` that is written anew.

    def spans(self) -> list[Span]:
        if self._fault.kind is Kind.CONSTRUCT:
            failure, failing = self._fault.failure, self.uses.failing
            edit = FileEdit(self._names, self._imports, failure, self._failing_lines, failing)
            spans = list(CONSTRUCTS[self._fault.name].edits(edit))
            self.lines = {self._code.line_at(span.start) for span in spans}
            return [*spans, *self._imports.spans()]
        if self._new.recipes:
            return [*self._by_recipe(), *self._imports.spans()]
        if self._new.basis is Basis.SUBMODULE:
            self._submodule_imports()
            return list(self._imports.spans())
        if self._fault.kind is Kind.KEYWORD:
            return [*self._keywords(), *self._imports.spans()]
        if self._fault.kind is Kind.MEMBER:
            return [*self._members(), *self._imports.spans()]
        if self._fault.kind is Kind.ARGUMENT:
            spans = list(self._calls_without_argument())
        else:
            spans = [*dict.fromkeys(self._import_statements()), *self._attributes()]
        self._drop_unused_imports()
        return [*spans, *self._imports.spans()]

    def _by_recipe(self) -> list[Span]:
        writer = RecipeWriter(self._names, self._imports)
        spans: list[Span] = []
        bindings = set()
        for use in self.uses.expressions():
            root = root_of(use)
            binding = self._names.binding(root.id, root) if isinstance(root, ast.Name) else None
            like = binding if self._fault.kind is Kind.NAME else None
            edits = next(filter(None, (writer.edits(r, use, like) for r in self._new.recipes)), [])
            # A use within another's arguments is replaced in the next round.
            overlaps = any(a.start < b.stop and b.start < a.stop for a in edits for b in spans)
            if overlaps or not edits:
                self.left.add(use.lineno)
                continue
            spans += edits
            self.lines.add(use.lineno)
            self._replaced.add(root)
            bindings.add(like)
        for like in filter(None, bindings):
            uses = [each for each in self._uses_of(like.name) if self._binds(like.alias, each)]
            is_needed = like.name in self._imports.needed or like.alias.name == "*"
            if self._replaced.issuperset(uses) and not is_needed:
                self._imports.drop(like.alias)
        if self._new.recipes[0].drops_receiver:
            spans += self._unused_receivers()
        return list(dict.fromkeys(spans))

    def _unused_receivers(self) -> Iterator[Span]:
        """Remove each object that was made only to call the old method, and its class's import."""
        code, made = self._code, []
        for receiver in self._replaced:
            scope = self._names.scope_of(receiver)
            uses = [n for n in self._uses_of(unparse(receiver)) if n in ast.walk(scope)]
            match [code.parent[each] for each in uses if each not in self._replaced]:
                case [ast.Assign([ast.Name()], ast.Call(_, [], []) as call) as assignment]:
                    if isinstance(scope, FunctionNode) and code.stands_alone(assignment):
                        yield without_lines(code, assignment)
                        made.append(call)
                case _ if isinstance(receiver, ast.Call):
                    made.append(receiver)
        self._replaced = {root for call in made if isinstance(root := root_of(call.func), ast.Name)}
        self._drop_unused_imports()

    # Imports of the old name

    def _import_statements(self) -> Iterator[Span]:
        for node, name in self._names.references.items():
            if not (isinstance(node, ast.alias) and is_within(name, self._fault.name)):
                continue
            if not self.uses.must_change(node) or self._is_new(node):
                continue
            statement = self._code.parent[node]
            assert isinstance(statement, ast.Import | ast.ImportFrom)
            self.lines.add(node.lineno)
            if span := self._in_moved_module(statement):
                yield span
                continue
            self._imports.drop(node)
            new = self._new.name + name.removeprefix(self._fault.name)
            if isinstance(statement, ast.Import) and not node.asname:
                continue  # Its uses spell the whole name, and they bring the new import.
            binding = Binding(node.asname or node.name, name, statement, node)
            uses = [each for each in self._uses_of(binding.name) if self._binds(node, each)]
            if self._new.sign or (
                self._new.module == "builtins" and not self._is_exported(binding)
            ):
                yield from (span for use in uses for span in self._respelt(use, binding))
            else:
                yield from self._imported_anew(binding, new, uses)

    def _in_moved_module(self, statement: Import) -> Span | None:
        """Return the edit of the module's name in `from a import b`, if all of it has moved."""
        old, new = self._fault.name, self._new
        if not isinstance(statement, ast.ImportFrom) or new.module != new.name:
            return None
        if any(map(self._is_new, statement.names)):
            return None
        pattern = re.compile(rf"from\s+({re.escape(old)})\b")
        found = pattern.match(self._code.source.text, self._code.span(statement)[0])
        return Span(*found.span(1), new.name) if found else None

    def _is_new(self, node: ast.AST) -> bool:
        """Return whether this already names the replacement, which may lie within the old name."""
        parent = self._code.parent[node]
        name = self._names.qualified(parent if isinstance(parent, ast.Attribute) else node) or ""
        return is_within(self._new.name, self._fault.name) and is_within(name, self._new.name)

    def _submodule_imports(self) -> None:
        """Import a module that its package no longer imports, wherever it is used."""
        module, references = self._fault.name, self._names.references
        aliases = (node for node in references if isinstance(node, ast.alias))
        scopes = {self._names.scope_of(n) for n in aliases if is_within(references[n], module)}
        for node, name in references.items():
            if name != module or not isinstance(node, ast.Attribute):
                continue
            if not scopes.isdisjoint(self._code.ancestors(node)):
                continue
            if binding := self._names.binding(unparse(root_of(node)), node):
                self.lines.add(node.lineno)
                self._imports.add(binding.statement, "", module)

    def _imported_anew(self, old: Binding, new: str, uses: list[ast.Name]) -> Iterator[Span]:
        """Import the new object in place of the old, under its own name if that is safe."""
        module, _, word = new.rpartition(".")
        if isinstance(old.statement, ast.Import):
            module, word = "", new
        elif not is_within(self._new.module, module) and old.target == self._fault.name:
            yield from (span for use in uses for span in self._respelt(use, old))
            return  # It is a class's attribute, which cannot be imported.
        places = [old.alias, *uses]
        existing = self._names.binding(word, old.alias)
        is_imported = existing is not None and existing.target == new and word != old.name
        keeps_name = (
            old.alias.asname is not None
            or self._names.is_guarded(old.alias)
            or self._is_exported(old)
            or not all(map(self._code.has_position, uses))
            or (not is_imported and any(self._names.is_bound(word, place) for place in places))
        )
        if word == old.name or keeps_name:
            suffix = "" if word == old.name else f" as {old.name}"
            self._imports.add(old.statement, module, word + suffix)
            return
        if not is_imported:
            self._imports.add(old.statement, module, word)
        for use in uses:
            self.lines.add(use.lineno)
            yield Span(*self._code.span(use), word)
            yield from self._adapted_call(use, old)

    def _uses_of(self, name: str) -> list[ast.Name]:
        return [n for n in self._names.nodes if isinstance(n, ast.Name) and n.id == name]

    def _binds(self, alias: ast.alias, use: ast.Name) -> bool:
        binding = self._names.binding(use.id, use)
        return binding is not None and binding.alias is alias

    def _is_exported(self, binding: Binding) -> bool:
        """Return whether other code may reach the name through this module."""
        uses = self._uses_of(binding.name)
        is_only_caught = all(isinstance(self._code.parent[n], ast.ExceptHandler) for n in uses)
        if not uses or (self._names.path.endswith("__init__.py") and not is_only_caught):
            return True
        return self._names.is_used_elsewhere(binding)

    # Uses through a module or a class

    def _attributes(self) -> Iterator[Span]:
        for node, name in self._names.references.items():
            if name != self._fault.name or isinstance(node, ast.alias):
                continue
            if not self.uses.must_change(node) or self._is_new(node):
                continue
            root = root_of(node)
            if not isinstance(root, ast.Name):
                continue  # It is a call of `__import__`.
            binding = self._names.binding(root.id, root)
            assert binding
            is_plain = isinstance(binding.statement, ast.Import) and not binding.alias.asname
            if node is not root or is_plain or binding.alias.name == "*":
                yield from self._respelt(node, binding)

    def _calls_without_argument(self) -> Iterator[Span]:
        """Respell the calls that pass no more arguments than the new function takes."""
        for node, name in self._names.references.items():
            call = self._code.parent[node]
            if name != self._fault.name or not isinstance(call, ast.Call) or call.func is not node:
                continue
            keywords = {each.arg for each in call.keywords}
            if self._fault.keyword in keywords or len(call.args) > len(self._new.parameters):
                continue
            root = root_of(call.func)
            if not (isinstance(root, ast.Name) and isinstance(node, ast.Name | ast.Attribute)):
                continue
            is_unpacking = None in keywords or any(isinstance(a, ast.Starred) for a in call.args)
            if is_unpacking:  # Some callers may pass the argument.
                self.left.add(call.lineno)
            elif self.uses.must_change(node) and (binding := self._names.binding(root.id, root)):
                yield from self._respelt(node, binding)

    def _respelt(self, node: ast.Name | ast.Attribute, binding: Binding) -> Iterator[Span]:
        code, new = self._code, self._new
        parent = code.parent[node]
        is_called = isinstance(parent, ast.Call) and parent.func is node
        needs_call = self._fault.name in stdlib.NAIVE_UTC and last_part(new.name) != "now"
        text = None
        owner, _, word = new.name.rpartition(".")
        is_beside = isinstance(node, ast.Attribute) and self._names.qualified(node.value) == owner
        if is_beside and new.module == owner and code.has_position(node):
            text = code.text(node).removesuffix(last_part(self._fault.name)) + word
            self._imports.needed.add(binding.name)
        elif code.has_position(node) and (is_called or not needs_call):
            text = self._imports.spell(new.name, new.module, node, binding)
        if text is None or (self._fault.name in stdlib.NAIVE_UTC and not self._utc(node, binding)):
            self.left.add(node.lineno)
            return
        if new.needs_instance:
            text = f"({new.class_arguments}).".join(text.rsplit(".", 1))
        text = new.sign + text
        needs_brackets = new.sign and required_precedence(node, parent) > SIGN
        if self._fault.name in stdlib.NAIVE_UTC and not is_called:  # As in `default=utcnow`.
            text = f"lambda: {text}({self._utc(node, binding)}).replace(tzinfo=None)"
            needs_brackets = not isinstance(parent, ast.keyword | ast.Assign | ast.Call)
        self.lines.add(node.lineno)
        self._replaced.add(root_of(node))
        yield Span(*code.span(node), f"({text})" if needs_brackets else text)
        yield from self._adapted_call(node, binding)

    def _utc(self, at: ast.AST, like: Binding) -> str | None:
        return self._imports.spell("datetime.timezone.utc", "datetime", at, like)

    def _adapted_call(self, callee: ast.expr, binding: Binding) -> Iterator[Span]:
        """Yield the further edits with which a call of the replacement gives the old result."""
        call = self._code.parent[callee]
        if not isinstance(call, ast.Call) or call.func is not callee:
            return
        outer, stop = self._code.parent[call], self._code.span(call)[1]
        if self._fault.name in stdlib.NAIVE_UTC:
            at = self._code.span(call.args[-1])[1] if call.args else stop - 1
            yield Span(at, at, f"{', ' if call.args else ''}{self._utc(callee, binding)}")
            # Other code may compare the result with naive times, or format it.
            if not (isinstance(outer, ast.Attribute) and _ignores_zone(outer, self._names)):
                yield Span(stop, stop, ".replace(tzinfo=None)")
        match self._fault.name, outer:
            case "inspect.getargspec", ast.Assign([ast.Tuple() | ast.List()]):
                yield Span(stop, stop, "[:4]")  # Its successor gives three more fields.

    def _drop_unused_imports(self) -> None:
        for root in self._replaced:
            assert isinstance(root, ast.Name)
            binding = self._names.binding(root.id, root)
            if binding is None or binding.alias.name == "*" or root.id in self._imports.needed:
                continue
            if self._replaced.issuperset(self._uses_of(root.id)) and not self._is_exported(binding):
                self._imports.drop(binding.alias)

    # Members and keywords

    def _members(self) -> Iterator[Span]:
        for node in self._names.nodes:
            if isinstance(node, ast.Attribute) and self.uses.is_member(node):
                stop = self._code.span(node)[1]
                spans = [Span(stop - len(node.attr), stop, last_part(self._new.name))]
                if self._new.is_function:
                    spans = self._as_function(node)
                (self.lines if spans else self.left).add(node.lineno)
                yield from spans

    def _as_function(self, method: ast.Attribute) -> list[Span]:
        """Return the edits that turn a call of the method into one of the new function."""
        code, new, call = self._code, self._new, self._code.parent[method]
        if not (isinstance(call, ast.Call) and call.func is method):
            return []
        like = next(iter(self._names.visible_bindings(code.tree)), None)
        function = self._imports.spell(new.name, new.module, method, like)
        start, stop = code.span(method)
        if function is None or code.source.text[stop] != "(":
            return []
        if not new.takes_receiver:
            return [Span(start, stop, function)]
        # The receiver's text stays in place, since it may hold another such call.
        separator = ", " if call.args or call.keywords else ""
        dot = code.source.text.rindex(".", start, stop)
        return [Span(start, start, f"{function}("), Span(dot, stop + 1, separator)]

    def _keywords(self) -> Iterator[Span]:
        for call in (node for node in self._names.nodes if isinstance(node, ast.Call)):
            passed = {keyword.arg: keyword for keyword in call.keywords}
            old = passed.get(self._fault.keyword)
            if old is None or self._new.name in passed or not self._code.has_position(call):
                continue
            is_named = self._names.qualified(call.func) == self._fault.name
            is_failing = (
                call in self.uses.failing and last_part(unparse(call.func)) == self._fault.callee
            )
            is_method = isinstance(call.func, ast.Attribute) and self.uses.is_member(call.func)
            if is_failing or is_method or (is_named and self.uses.must_change(call)):
                self.lines.add(old.lineno)
                start = self._code.span(old)[0]
                renamed = Span(start, start + len(self._fault.keyword), self._new.name)
                yield renamed if self._new.name else without_keyword(self._code, old)


def _ignores_zone(use: ast.Attribute, names: FileNames) -> bool:
    """Return whether this use of a time in UTC gives the same result if the time is aware."""
    call = names.code.parent[use]
    sets_zone = isinstance(call, ast.Call) and any(each.arg == "tzinfo" for each in call.keywords)
    return sets_zone or bool(_INDEPENDENT_OF_ZONE.fullmatch(use.attr))
