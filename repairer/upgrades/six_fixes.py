"""Uses pyupgrade to replace six, and to change nothing else. It only parses the code."""

import ast
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from repairer.propose.templates.scope import BUILTINS
from repairer.python.source import load_source
from repairer.upgrades.imports import without_unused_import
from repairer.upgrades.names import FileNames, top_level

SIX = "six"
_PLUGINS = ("six_", "imports", "native_literals", "versioned_branches")


def without_six(names: FileNames) -> str:
    """Return the file's text with each use of six that pyupgrade knows written for Python 3."""
    source, bindings = names.code.source, names.visible_bindings(names.code.tree)
    if any(names.is_used_elsewhere(each) for each in bindings if top_level(each.target) == SIX):
        return source.text
    fixed = {names.path: source.encode(_upgraded(names))}
    if _shadowed_builtins(FileNames(fixed, names.path)) - _shadowed_builtins(names):
        return source.text  # The new code would get a variable where it needs, say, `str`.
    return load_source(without_unused_import(fixed, names.path, SIX)).text


def _shadowed_builtins(names: FileNames) -> Counter[str]:
    """Count the uses of each builtin's name where the file gives it another meaning."""
    uses = (node for node in names.nodes if isinstance(node, ast.Name) and node.id in BUILTINS)
    return Counter(node.id for node in uses if names.is_bound(node.id, node))


def _upgraded(names: FileNames) -> str:
    from pyupgrade._data import FUNCS, Settings, visit
    from pyupgrade._main import _fixup_dedent_tokens
    from tokenize_rt import reversed_enumerate, src_to_tokens, tokens_to_src

    uses = {node for node, name in names.references.items() if top_level(name) == SIX}
    for node in names.nodes:
        match node:  # A view cannot stand for an iterator that is kept.
            case ast.Assign(_, ast.Call(callee)) | ast.Return(ast.Call(callee)):
                if (names.qualified(callee) or "").startswith("six.iter"):
                    uses.difference_update(ast.walk(callee))

    def only_at_uses(plugin: Callable[..., Iterable[Any]]) -> Callable[..., Iterable[Any]]:
        return lambda state, node, parent: plugin(state, node, parent) if _has(node, uses) else ()

    plugins: dict[type, list[Any]] = defaultdict(list)
    for kind, found in FUNCS.items():
        wanted = (each for each in found if each.__module__.split(".")[-1].startswith(_PLUGINS))
        plugins[kind] += map(only_at_uses, wanted)
    callbacks = visit(plugins, names.code.tree, Settings())
    text = names.code.source.text
    if not callbacks:
        return text
    tokens = src_to_tokens(text)
    _fixup_dedent_tokens(tokens)
    for position, token in reversed_enumerate(tokens):
        for callback in callbacks.get(token.offset, ()) if token.src else ():
            callback(position, tokens)
    # The tokens lack any blanks that end the file.
    return str(tokens_to_src(tokens)).rstrip(" \t") + text[len(text.rstrip(" \t")) :]


def _has(node: ast.AST, uses: set[Any]) -> bool:
    """Return whether the node has one of the uses. Of an `if`, only the condition counts."""
    return not uses.isdisjoint(ast.walk(node.test if isinstance(node, ast.If) else node))
