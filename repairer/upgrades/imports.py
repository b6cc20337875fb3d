"""Edits a file's imports, and spells a qualified name as the file would."""

import ast
import sys
from collections.abc import Iterator

from repairer.patch.patch import Files
from repairer.propose.templates.rewriting import Code, Span, last_line
from repairer.upgrades.names import Binding, FileNames, Import, is_within, top_level

# By convention, whatever the file's style.
_IMPORTED_WHOLE = ("asyncio", "os", "pytest", "pytest_asyncio", "shutil", "sys", "warnings")


class ImportEditor:
    """Collects the imports to add to one file and to drop from it."""

    def __init__(self, names: FileNames) -> None:
        self._names = names
        self._code = names.code
        # By the statement that each goes beside: the module to import from, or "", and the alias.
        self._added: dict[Import, dict[tuple[str, str], None]] = {}
        self._dropped: set[ast.alias] = set()
        self.needed: set[str] = set()  # The imported names that the new code uses.

    def spell(
        self, name: str, module: str, at: ast.AST, like: Binding | None, plainly: bool = False
    ) -> str | None:
        """Return how to write a name at this node, or None if its import would hide another name.

        `module` must be imported to reach it. A new import goes beside `like`, in its style.
        """
        names = self._names
        inside = name.removeprefix(f"{module}.")
        if module == "builtins":
            return None if names.is_bound(inside, at) else inside
        if like is None:
            return None
        if like.alias.name == "*" and like.target.rpartition(".")[0] == module:
            return None if names.is_bound(top_level(inside), at) else inside
        bindings = [
            each for each in names.visible_bindings(at) if self._reaches(each, name, module)
        ]
        if usable := [each for each in bindings if self._runs_before(each, like)]:
            best = max(usable, key=lambda each: (len(names.target(each)), each == like))
            self.needed.add(best.name)
            return best.name + name.removeprefix(names.target(best))

        package = names.binding(top_level(module), at)
        is_free = not names.is_bound(top_level(module), at) or (
            package is not None and package.target == package.name
        )
        is_plain = plainly or (isinstance(like.statement, ast.Import) and not like.alias.asname)
        prefers_from = name != module and not (is_plain and is_free)
        if prefers_from and not names.is_bound(top_level(inside), at):
            self.add(like.statement, module, top_level(inside))
            return inside
        if not is_free:
            alias = f"{module.rpartition('.')[2]}_{top_level(inside)}"
            if name == module or names.is_bound(alias, at):
                return None
            self.add(like.statement, module, f"{top_level(inside)} as {alias}")
            return alias + inside.removeprefix(top_level(inside))
        self.add(like.statement, "", module)
        return name

    def spell_member(self, name: str, at: ast.AST, like: Binding | None = None) -> str | None:
        """Spell a name that is directly in its module.

        Unless `like` is in a function, a new import joins others from the same side of the
        standard library's boundary.
        """
        module, tree = name.rpartition(".")[0], self._code.tree
        if like is None or like.statement in tree.body:
            earlier = [
                each
                for each in self._names.visible_bindings(tree)
                if each.statement in tree.body
                and top_level(each.target) != "__future__"
                and each.statement.lineno <= getattr(at, "lineno", 0)
            ]
            earlier.sort(key=lambda each: each.statement.lineno)
            alike = (each for each in earlier if _is_standard(each.target) == _is_standard(name))
            if like is None or _is_standard(like.target) != _is_standard(name):
                like = next(alike, like or next(iter(earlier), None))
        return self.spell(name, module, at, like, plainly=module in _IMPORTED_WHOLE)

    def add(self, beside: Import, from_module: str, alias: str) -> None:
        """Import something beside a statement, or in a neighbour that has the same module."""
        for other in self._code.block(beside) if from_module else ():
            match other:
                case ast.ImportFrom(module, [first, *_], 0) if module == from_module:
                    if first.name != "*" and self._are_together(other, beside):
                        beside = other
                        break
        self._added.setdefault(beside, {})[from_module, alias] = None

    def drop(self, alias: ast.alias) -> None:
        self._dropped.add(alias)

    def spans(self) -> Iterator[Span]:
        """Yield the edits that make the collected changes."""
        for statement in self._names.nodes:
            if isinstance(statement, Import) and (
                statement in self._added or not self._dropped.isdisjoint(statement.names)
            ):
                yield from self._edits(statement)

    def _reaches(self, binding: Binding, name: str, module: str) -> bool:
        """Return whether the name can be written as an attribute of this import."""
        target = self._names.target(binding)
        if binding.alias in self._dropped or not is_within(name, target):
            return False
        return is_within(target, module) or any(
            isinstance(node, ast.alias)
            and is_within(imported, module)
            and node not in self._dropped
            for node, imported in self._names.references.items()
            if not self._names.is_guarded(node)
        )

    def _runs_before(self, binding: Binding, other: Binding) -> bool:
        """Return whether the import is sure to have run wherever the other's name is used."""
        parent = self._code.parent
        if parent[binding.statement] not in self._code.ancestors(other.statement):
            return False
        is_earlier = binding.statement.lineno <= other.statement.lineno
        return is_earlier or self._are_together(binding.statement, other.statement)

    def _are_together(self, one: Import, other: Import) -> bool:
        """Return whether only imports lie between the two statements."""
        first, last = sorted((one.lineno, other.lineno))
        between = (each for each in self._code.block(one) if first < each.lineno < last)
        return all(isinstance(each, Import) for each in between)

    def _edits(self, statement: Import) -> Iterator[Span]:
        code = self._code
        own_module = (statement.module or "") if isinstance(statement, ast.ImportFrom) else ""
        added = list(self._added.get(statement, ()))
        dropped = [alias for alias in statement.names if alias in self._dropped]
        is_extendable = own_module and (statement.names[0].name != "*" or dropped)
        if is_extendable and (joining := [a for module, a in added if module == own_module]):
            added = [each for each in added if each[0] != own_module]
            if dropped:
                yield Span(*code.span(dropped.pop(0)), ", ".join(joining))
            else:
                stop = code.span(statement.names[-1])[1]
                yield Span(stop, stop, "".join(f", {alias}" for alias in joining))

        added = _joined_by_module(added)
        lines = [_import_line(*each) for each in added]
        alone = code.stands_alone(statement)
        separator = code.source.newline + code.indent(statement) if alone else "; "
        start, stop = code.span(statement)
        if len(dropped) < len(statement.names):
            # Imports from the standard library come first.
            if alone and not _is_standard(own_module or statement.names[0].name):
                first = [_import_line(*each) for each in added if _is_standard(each[0] or each[1])]
                yield Span(start, start, "".join(line + separator for line in first))
                lines = [line for line in lines if line not in first]
            yield from (_removal(code, statement, alias, dropped) for alias in dropped)
            if alone:  # After any comment.
                text = code.source.lines[last_line(statement) - 1]
                stop = code.line_start(last_line(statement)) + len(text.rstrip("\r\n"))
            yield Span(stop, stop, "".join(separator + line for line in lines))
        elif lines or not alone or len(code.block(statement)) == 1:
            yield Span(start, stop, separator.join(lines) or "pass")
        else:
            yield _without_lines(code, statement)


def _joined_by_module(imports: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return the imports with all that come from one module in one statement."""
    joined = (
        (module, ", ".join(a for m, a in imports if m == module) if module else alias)
        for module, alias in imports
    )
    return list(dict.fromkeys(joined))


def _import_line(from_module: str, alias: str) -> str:
    return f"from {from_module} import {alias}" if from_module else f"import {alias}"


def _is_standard(name: str) -> bool:
    return top_level(name) in sys.stdlib_module_names


def _without_lines(code: Code, statement: Import) -> Span:
    """Return the edit that removes a statement, with a blank line if it has them on both sides."""
    first, after = statement.lineno, last_line(statement) + 1
    lines = ["", *code.source.lines, ""]  # Numbered from 1.
    if lines[first - 1].isspace() and lines[after].isspace():
        first -= 1
    return Span(code.line_start(first), code.line_start(after), "")


def _removal(code: Code, statement: Import, alias: ast.alias, dropped: list[ast.alias]) -> Span:
    """Return the edit that takes one name, with its comma, out of an import that keeps others."""
    start, stop = code.span(alias)
    line = code.source.lines[alias.lineno - 1]
    if line.strip().removesuffix(",") == code.text(alias) and "(" in code.text(statement):
        return Span(code.line_start(alias.lineno), code.line_start(alias.lineno + 1), "")
    position = statement.names.index(alias)
    if any(each not in dropped for each in statement.names[position + 1 :]):
        return Span(start, code.span(statement.names[position + 1])[0], "")
    return Span(code.span(statement.names[position - 1])[1], stop, "")


def without_imports_left_unused(before: FileNames, after: FileNames) -> bytes:
    """Return the edited file without the imports whose last use the edit removed."""
    used, still_used = ({n.id for n in f.nodes if isinstance(n, ast.Name)} for f in (before, after))
    editor = ImportEditor(after)
    for binding in after.visible_bindings(after.code.tree):
        if binding.name in used - still_used and not after.path.endswith("__init__.py"):
            editor.drop(binding.alias)
    return after.code.edited(editor.spans())


def without_unused_import(files: Files, path: str, module: str) -> bytes:
    """Return the file without its imports of the module that nothing uses."""
    names = FileNames(files, path)
    editor = ImportEditor(names)
    used = {name for node, name in names.references.items() if isinstance(node, ast.Name)}
    for node, name in names.references.items():
        if isinstance(node, ast.alias) and is_within(name, module):
            is_used = any(is_within(name, each) for each in used)
            if node.name == "*":
                is_used = any(is_within(each, name.removesuffix(".*")) for each in used)
            if not is_used and not names.is_guarded(node):
                editor.drop(node)
    return names.code.edited(editor.spans())
