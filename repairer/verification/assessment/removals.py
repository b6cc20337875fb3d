"""Evidence from what a patch takes away: checks, statements and the uses of names."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import lru_cache

from repairer.python.source import Function, FunctionNode, Source, definitions, unparse
from repairer.record.evidence import Evidence, EvidenceKind
from repairer.text import one_line, some_of
from repairer.verification.assessment.changed_code import (
    ChangedFile,
    differing_nodes,
    is_declaration,
    is_message,
    own_lines,
    statements,
)

_MIN_COPY_CHARS = 25  # Shorter statements are alike by chance.
_MIN_SIMILARITY = 0.7
_MAX_ALIKE_BY_CHANCE = 2  # More functions with the same parameters have a common caller.


def removal_evidence(files: Sequence[ChangedFile]) -> Iterator[Evidence]:
    """Yield evidence of deleted code, checks and docstrings, and of names that are left unused."""
    removed = [(file, each) for file in files for each in file.removed_statements]
    added = [each for file in files for each in file.added_statements]
    checks = [(file, each) for file, each in removed if _is_check(each)]
    if checks and not any(map(_is_check, added)):
        file, check = checks[0]
        text = f"It removes a check from {file.path}: `{one_line(unparse(check), 60)}`."
        yield EvidenceKind.REMOVED_CODE.evidence(text, file.path)
    elif not added and (logic := [file for file, each in removed if not is_declaration(each)]):
        text = f"It only deletes code from {logic[0].path}, which may have had an untested purpose."
        yield EvidenceKind.REMOVED_CODE.evidence(text, logic[0].path)
    for file in files:
        if names := _lost_docstrings(file):
            text = f"It deletes the docstring of `{names[0]}` in {file.path}."
            yield EvidenceKind.REMOVED_CODE.evidence(text, file.path)
        if names := newly_unused_names(file):
            listed = some_of([f"`{name}`" for name in names])
            text = f"With it nothing in {file.path} uses {listed} any more."
            yield EvidenceKind.UNUSED_NAME.evidence(text, file.path)
        for function, name in _idle_parameters(file):
            text = f"It adds the parameter `{name}` to `{function}`, but never uses it."
            yield EvidenceKind.UNUSED_NAME.evidence(text, file.path)


def unfixed_copies(file: ChangedFile) -> Iterator[Evidence]:
    """Yield evidence if a statement that the patch corrects still stands elsewhere in the file."""
    added = {_text(file.new, statement) for statement in file.added_statements}
    removed = {_text(file.old, each) for each in file.removed_statements if not is_message(each)}
    # A statement that was replaced by something else may have been wrong only in that place.
    corrected = {
        text for text in removed - added if get_close_matches(text, added, 1, _MIN_SIMILARITY)
    }
    for statement in statements(file.new):
        text = _text(file.new, statement)
        if text in corrected and len(text) >= _MIN_COPY_CHARS and not is_declaration(statement):
            place = file.place(statement.lineno)
            words = f"It changes `{one_line(text, 60)}`, but not the same code at {place}."
            yield EvidenceKind.UNFIXED_COPY.evidence(words, file.path, statement.lineno)
            return


def variable_made_constant(file: ChangedFile) -> Evidence | None:
    """Find a statement whose only change is a constant in place of a variable."""
    removed, added = file.removed_statements, file.added_statements
    for pair in zip(removed, added, strict=True) if len(removed) == len(added) else ():
        match list(differing_nodes(*pair)):
            case [(old, ast.Constant(value) as new)] if value is not None:
                if _is_base_case(file, pair[1]):
                    continue
                if any(isinstance(node, ast.Name) and node.id.islower() for node in ast.walk(old)):
                    before, after = (one_line(unparse(node), 60) for node in (old, new))
                    place = file.place(new.lineno)
                    text = f"{place} has the constant `{after}` in place of `{before}`."
                    return EvidenceKind.CONSTANT_RESULT.evidence(text, file.path, new.lineno)
    return None


def _is_base_case(file: ChangedFile, statement: ast.stmt) -> bool:
    """Return whether the statement answers for one value, as in `if n == 0: return 1`."""
    match file.parent_by_node[statement]:
        case ast.If(ast.Compare(_, [ast.Eq()], [ast.Constant()]), [ast.Return() as only]):
            return only is statement
    return False


def _lost_docstrings(file: ChangedFile) -> list[str]:
    """Return the functions that remain, but have lost their docstring."""
    before, after = (
        {each.qualname for each in source.functions if ast.get_docstring(each.node)}
        for source in (file.old, file.new)
    )
    return [each.qualname for each in file.new.functions if each.qualname in before - after]


def _text(source: Source, statement: ast.stmt) -> str:
    return " ".join(source.lines[line - 1].strip() for line in sorted(own_lines(statement)))


def _is_check(statement: ast.stmt) -> bool:
    """Return whether the statement rejects something. A stub's `raise` does not."""
    if isinstance(statement, ast.Raise):
        return statement.exc is not None and "NotImplemented" not in unparse(statement.exc)
    return isinstance(statement, ast.Assert)


def newly_unused_names(file: ChangedFile) -> list[str]:
    """Return the names that the patch stops using but leaves defined. They were meant for a use."""
    no_longer_used = _used_names(file.old) - _used_names(file.new)
    defined = {name for name, _ in _definitions(file.new)}
    return [name for _, name in sorted(no_longer_used & defined)]


def _idle_parameters(file: ChangedFile) -> Iterator[tuple[str, str]]:
    """Yield each parameter that the patch adds to a function and ignores, after the function."""
    old = {name for name, _ in _definitions(file.old)}
    unused = {name for name, _ in _definitions(file.new)} - _used_names(file.new) - old
    old_functions = {function.qualname for function in file.old.functions}
    for function in file.new.functions:
        for name in _parameters(function.node) if function.qualname in old_functions else ():
            if (function.qualname, name) in unused and not name.startswith("_"):
                yield function.qualname, name


def _used_names(source: Source) -> set[tuple[str, str]]:
    """Overloads and a property's setter share a name, which is used if any of them uses it."""
    return {name for name, is_used in _definitions(source) if is_used}


@lru_cache(maxsize=8)
def _definitions(source: Source) -> list[tuple[tuple[str, str], bool]]:
    return list(_find_definitions(source))


def _find_definitions(source: Source) -> Iterator[tuple[tuple[str, str], bool]]:
    """Yield each import, private name, constant and local as (scope, name), and if it is read."""
    read_in_file = _names_read(source.tree) if source.tree else set()
    for name in definitions(source):
        if name.isupper() or (name.startswith("_") and not name.endswith("__")):
            yield ("", name), name in read_in_file
    for node in source.tree.body if source.tree else ():
        for alias in node.names if isinstance(node, ast.Import) else ():
            name = alias.asname or alias.name.partition(".")[0]
            yield ("", name), name in read_in_file
    bound_by_interface = _with_imposed_parameters(source)
    for function in source.functions:
        read = _names_read(function.node)
        imposed = _parameters(function.node) if function in bound_by_interface else ()
        for variable in sorted(_names_bound(function.node) - {"self", "cls", "_", *imposed}):
            yield (function.qualname, variable), variable in read


def _with_imposed_parameters(source: Source) -> set[Function]:
    """Return the functions that may override or stand in for another, and so must match it."""
    classes = (
        node for node in ast.walk(source.tree or ast.Pass()) if isinstance(node, ast.ClassDef)
    )
    derived = {each.name for each in classes if set(map(unparse, each.bases)) - {"object"}}
    signatures = Counter(_parameters(function.node) for function in source.functions)
    return {
        function
        for function in source.functions
        if function.node.name != "__init__"
        and (
            not derived.isdisjoint(function.classes)
            or function.node.name.startswith("__")
            or signatures[_parameters(function.node)] > _MAX_ALIKE_BY_CHANCE
        )
    }


def _parameters(function: FunctionNode) -> tuple[str, ...]:
    return tuple(node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg))


def _names_read(top: ast.AST) -> set[str]:
    return {
        node.id if isinstance(node, ast.Name) else node.attr
        for node in ast.walk(top)
        if isinstance(node, ast.Name | ast.Attribute) and not isinstance(node.ctx, ast.Store)
    }


def _names_bound(function: FunctionNode) -> set[str]:
    nodes = list(ast.walk(function))
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return stored | {node.arg for node in nodes if isinstance(node, ast.arg)}
