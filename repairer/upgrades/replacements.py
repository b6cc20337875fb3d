"""Finds what took the place of a removed or deprecated name, and checks that it is installed."""

import ast
import difflib
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

from repairer.python.source import parse
from repairer.upgrades import django_fixes, porting, ruff_fixes, stdlib
from repairer.upgrades.age import parse_version
from repairer.upgrades.earlier_definitions import EarlierDefinition
from repairer.upgrades.faults import CONSTRUCTS, RETIREMENT, Fault, Kind
from repairer.upgrades.installed import PYTHON, Installed, Package
from repairer.upgrades.names import last_part, top_level
from repairer.upgrades.recipes import Recipe

_HINT = re.compile(
    r"""\b(?:use|using|consider|replaced\ (?:by|with)|(?:renamed|moved)\ to|in\ favou?r\ of
          |renamed(?=\ [`'"])
          |available\ as|superseded\ by|imported\ from|import\ (?:\S+\ )?from|(?:is|was)\ now)
    \s+(?:the\s+)?(?:(?:new|builtin|function|method|class|module|argument|parameter|keyword)\s+)*
    (?::\w+:)?[`'"~]*(?P<sign>-?)\.?(?P<name>[^\W\d](?:[\w.]*\w)?)
    (?P<arguments>\([^)]*\)|=[^\s`'"]*)?[`'"]*(?P<rest>[^.;\n]*)""",
    re.IGNORECASE | re.VERBOSE,
)
# As in "use `loader = Loader(safe=True)` and `loader.load(...)`", with only constants as arguments.
_INSTANCE = re.compile(
    r"\b(\w+) = (?P<class>\w+)\((?P<arguments>(?:\w+=(?:\w+|'\w*')(?:, )?)*)\)\W+(?:and\W+)?"
    r"\1\.(?P<method>\w+)\("
)
_PLACE = re.compile(r"moved|import", re.IGNORECASE)  # Such a hint may name only the new module.
# After the name, these say that more has to change, or that there is a choice.
_CONDITION = re.compile(r"\b(with|and|or|if|when|unless)\b")
_NO_ARGUMENTS = (None, "()", "(...)", "=", "=...")
_RECEIVER = re.compile(r"\([a-z]\w*(, \.\.\.)?\)")  # As in "use `list(element)` instead".
_FORMER_NAME = r"(?:renamed from|replaces|(?:formerly|previously) \w+(?: as)?) (?:the )?\S*\b{}\b"
_NO_EFFECT = re.compile(r"ignored|no effect|unused|not used|does nothing", re.IGNORECASE)
_SIMILAR_KEYWORD = 0.8


class Basis(StrEnum):
    """Where a replacement comes from. The value ends a sentence."""

    MESSAGE = "as the package says"
    EARLIER_WARNING = "as an earlier version warned"
    EARLIER_NAME = "which the old name stood for in an earlier version"
    EARLIER_BODY = "which is all that it did in an earlier version"
    RUFF = "as ruff suggests"
    DJANGO_UPGRADE = "as django-upgrade suggests"
    PYUPGRADE = "as pyupgrade suggests"
    STDLIB = "its successor in the standard library"
    PORTED = "which does the same"
    SAME = "which is the same object"
    SUBMODULE = "since its package no longer imports it"
    CHANGELOG = "as the changelog says"
    DOCSTRING = "as the package's documentation says"
    NO_EFFECT = "since it had no effect"
    LANGUAGE = "which earlier versions took it to mean"
    # These are guesses.
    OLDER_PYTHON = "as an older Python suggests"
    STRICTER = "which ruff suggests, and which may accept less"
    OUTSIDE_STDLIB = "which Python's porting notes suggest, and which may accept less"
    CONDITIONAL = "which the package suggests with conditions"
    BUNDLED = "the copy of the previous major version that the package ships"
    MOVED = "which has the same name"
    SAME_SHAPE = "which is new, and has the same members or parameters"
    SAME_POSITION = "which took its place among the parameters"
    SIMILAR = "which has a similar name"
    DROPPED = "since no parameter resembles it"

    @property
    def is_guess(self) -> bool:
        members = list(Basis)
        return members.index(self) >= members.index(Basis.OLDER_PYTHON)


@dataclass(frozen=True)
class Replacement:
    """What to write in place of a fault's name."""

    fault: Fault
    name: str  # Qualified, like the fault's. For a keyword, the new one, or "" to drop it.
    basis: Basis
    sign: str = ""  # A minus, as in `-numpy.inf`.
    module: str = ""  # What has to be imported to reach it.
    parameters: tuple[str, ...] = ()
    needs_instance: bool = False  # It is a method, whose class is called with `class_arguments`.
    class_arguments: str = ""
    is_function: bool = False  # It takes the place of a method.
    takes_receiver: bool = False  # That function's first argument is the method's object.
    recipes: tuple[Recipe, ...] = ()  # With these, or with a fixer, there is no `name`.
    fixer: str = ""  # One of django-upgrade's, or `six` for pyupgrade's.
    version: str = ""  # The Django that the fixer writes for.

    @property
    def needs(self) -> list[str]:
        """The qualified names that the new code uses."""
        if self.name and self.fault.kind is not Kind.KEYWORD:
            return [self.name]
        return [name for recipe in self.recipes for name in recipe.needs.values()]

    @property
    def label(self) -> str:
        if self.recipes:
            return " or ".join(dict.fromkeys(recipe.label for recipe in self.recipes))
        if self.fixer:
            return f"its form in Django {self.version}" if self.version else "plain Python 3"
        if self.fault.kind is Kind.CONSTRUCT:
            return CONSTRUCTS[self.fault.name].remedy
        if self.basis is Basis.SUBMODULE:
            return "the same, with an import of its own"
        if not self.name:
            return f"a call without `{self.fault.keyword}`"
        if self.fault.name in stdlib.NAIVE_UTC:
            return f"`{last_part(self.name)}` with `timezone.utc`"
        return f"`{self.sign}{self.name.removeprefix('builtins.')}`"


def find_replacement(
    fault: Fault, installed: Installed, is_dated: bool = False
) -> Replacement | None:
    """Return the best replacement that exists in the environment, and is not deprecated too.

    In a project that `is_dated`, even a fault that nothing explains is taken for an upgrade.
    """
    return next(find_replacements(fault, installed, is_dated), None)


def find_replacements(fault: Fault, installed: Installed, is_dated: bool) -> Iterator[Replacement]:
    """Yield every such replacement, the best first."""
    if fault.kind is Kind.CONSTRUCT:
        package, construct = installed.package(fault), CONSTRUCTS[fault.name]
        # A package can be upgraded under any project. What Python refuses may be a recent mistake.
        if (
            package
            and (is_dated or (construct.package and not construct.may_be_bug))
            and parse_version(package.version) >= parse_version(construct.refused_in)
        ):
            yield Replacement(fault, "", Basis.LANGUAGE)
    elif fault.kind is Kind.KEYWORD:
        yield from _new_keywords(fault, installed, is_dated)
    elif fault.is_missing_attribute and installed.look_up(fault.name).module == fault.name:
        if is_dated or top_level(fault.name) not in sys.stdlib_module_names:
            yield Replacement(fault, fault.name, Basis.SUBMODULE)
    elif fault.kind is not Kind.CALL:
        yield from _usable(_candidates(fault, installed, is_dated), installed)


def _usable(candidates: Iterable[Replacement], installed: Installed) -> Iterator[Replacement]:
    for candidate in candidates:
        fault = candidate.fault
        if candidate.recipes:
            if all(installed.look_up(name).is_usable for name in candidate.needs):
                yield candidate
        elif (
            candidate.name != fault.name and (found := installed.look_up(candidate.name)).is_usable
        ):
            if fault.is_missing_module and found.module != candidate.name:
                continue
            is_method = found.parameters[:1] == ("self",) and fault.kind is not Kind.MEMBER
            owner = candidate.name.rpartition(".")[0]
            needs_instance = is_method and owner != fault.name.rpartition(".")[0]
            is_made = candidate.class_arguments or not needs_instance
            if is_made or not installed.look_up(owner).parameters:
                yield replace(
                    candidate,
                    module=found.module,
                    parameters=found.parameters,
                    needs_instance=needs_instance,
                )


def statements_about(fault: Fault, installed: Installed) -> Iterator[tuple[str, Basis]]:
    """Yield each text about the fault with its source, from the most to the least reliable."""
    yield fault.message, Basis.MESSAGE
    if fault.kind in (Kind.CALL, Kind.CONSTRUCT):
        return
    if fault.kind is Kind.NAME:  # `from numpy import NaN` hides what `numpy.NaN` would say.
        yield installed.look_up(fault.name).complaint, Basis.MESSAGE
    word = re.compile(rf"\b{re.escape(fault.word)}\b")
    for text in installed.deprecations:  # What is retired is named before its replacement.
        if word.search(text, 0, next((h.start() for h in _other_names(fault, text)), len(text))):
            yield text, Basis.EARLIER_WARNING
    for _, text in changelog_entries(fault, installed.package(fault)):
        yield text, Basis.CHANGELOG
    for note in installed.notes(fault):
        yield note.text, Basis.DOCSTRING
    if earlier := EarlierDefinition.of(fault, installed):
        yield from ((text, Basis.EARLIER_WARNING) for text in earlier.notices())
    if older := installed.in_older_python(fault):
        yield from ((text, Basis.OLDER_PYTHON) for text in older.warnings)


def changelog_entries(fault: Fault, package: Package | None) -> list[tuple[str, str]]:
    """Return the version and the text of the entries that retire the fault's name."""
    word = re.compile(rf"\b{re.escape(fault.word)}\b")
    entries = package.changelog if package else ()
    return [entry for entry in entries if word.search(entry[1]) and RETIREMENT.search(entry[1])]


def _candidates(fault: Fault, installed: Installed, is_dated: bool) -> Iterator[Replacement]:
    """Yield the possible replacements, from the most to the least reliable."""
    if new := stdlib.NAIVE_UTC.get(fault.name):
        yield Replacement(fault, new, Basis.STDLIB)
        return
    if fault.kind is Kind.ARGUMENT:  # Another function may supply it.
        yield from _hints(fault, ruff_fixes.ask_about_name(fault.name).remark, Basis.STRICTER)
        return
    inherited = [f"{each}.{fault.word}" for each in fault.classes if fault.kind is Kind.MEMBER]
    for recipes in filter(None, map(porting.recipes_for, (fault.name, *inherited))):
        yield Replacement(fault, "", Basis.PORTED, recipes=recipes)
    if fault.name == f"{top_level(fault.name)}.__version__" and (owner := installed.package(fault)):
        recipe = Recipe(fault.name, f"importlib.metadata.version({owner.name!r})")
        yield Replacement(fault, "", Basis.PORTED, recipes=(recipe,))
    hinted = _stated(fault, installed)
    yield from (each for each in hinted if each.basis is Basis.MESSAGE)
    yield from _from_tools(fault, installed)
    if fault.kind is Kind.NAME and (old := installed.look_up(fault.name)).complaint and old.home:
        yield Replacement(fault, old.home, Basis.SAME)  # Only the way to reach it is deprecated.
    former_name = re.compile(_FORMER_NAME.format(fault.word), re.IGNORECASE)
    for note in installed.notes(fault):
        if former_name.search(note.text) and note.owner != fault.name.rpartition(".")[0]:
            yield Replacement(fault, note.owner, Basis.DOCSTRING)
    yield from (each for each in hinted if not each.basis.is_guess)
    if earlier := EarlierDefinition.of(fault, installed):
        yield from _hinted_calls(fault, installed, earlier.parameters)
        yield from (Replacement(fault, name, Basis.EARLIER_NAME) for name in earlier.other_names())
        if recipes := earlier.inlined():
            yield Replacement(fault, "", Basis.EARLIER_BODY, recipes=recipes)
    yield from (each for each in hinted if each.basis.is_guess)
    # The templates correct a misspelt name of the standard library.
    if (package := installed.package(fault)) and (is_dated or package.name != PYTHON):
        yield from _guesses(fault, installed)


def _new_keywords(fault: Fault, installed: Installed, is_dated: bool) -> Iterator[Replacement]:
    """Yield the parameters that may have replaced a keyword, and then the choice to drop it."""
    function = installed.look_up(fault.name)
    others = [each for each in function.parameters if each != fault.keyword]
    texts = [text for text, _ in statements_about(fault, installed) if RETIREMENT.search(text)]
    hinted = _stated(fault, installed)
    yield from (each for each in hinted if each.name in others)
    replacing = re.compile(rf"(\w+)\W* (?:\w+ )?{_FORMER_NAME.format(fault.keyword)}")
    for name in (name for text in texts for name in replacing.findall(text) if name in others):
        yield Replacement(fault, name, Basis.DOCSTRING)
    if any(map(_HINT.search, texts)) or not function.exists:
        return  # Something took its place, which dropping it would lose.
    if any(map(_NO_EFFECT.search, texts)):
        yield Replacement(fault, "", Basis.NO_EFFECT)
    earlier = EarlierDefinition.of(fault, installed)
    if earlier and (new := earlier.new_parameter(function.parameters)):
        yield Replacement(fault, new, Basis.SAME_POSITION)
    if (is_dated or (earlier and fault.keyword in earlier.parameters)) and not fault.is_warning:
        alike = [each for each in others if {*fault.keyword.split("_")} <= {*each.split("_")}]
        alike = alike or difflib.get_close_matches(fault.keyword, others, 2, _SIMILAR_KEYWORD)
        if len(alike) == 1:
            yield Replacement(fault, alike[0], Basis.SIMILAR)
        if not alike:
            yield Replacement(fault, "", Basis.DROPPED)


def _stated(fault: Fault, installed: Installed) -> list[Replacement]:
    """Return the replacements that any text about the fault names, with the guesses last."""
    texts = (each for each in statements_about(fault, installed) if RETIREMENT.search(each[0]))
    hinted = (hint for text, basis in texts for hint in _hints(fault, text, basis))
    return sorted(hinted, key=lambda each: each.basis.is_guess)


def _hints(fault: Fault, text: str, source: Basis) -> Iterator[Replacement]:
    """Yield the replacements that a sentence such as "use `x` instead" names."""
    owner, _, old = fault.name.rpartition(".")
    if fault.kind is Kind.NAME and (shown := _INSTANCE.search(text)):
        method = f"{owner}.{shown['class']}.{shown['method']}"
        yield Replacement(fault, method, Basis.CONDITIONAL, class_arguments=shown["arguments"])
    for position, hint in enumerate(_other_names(fault, text)):
        is_plain = position == 0 and not _CONDITION.search(hint["rest"])
        basis = source if is_plain or source.is_guess else Basis.CONDITIONAL
        found = partial(Replacement, fault, basis=basis, sign=hint["sign"])
        written, arguments = hint["name"], hint["arguments"]
        if fault.kind is Kind.MEMBER and _RECEIVER.fullmatch(arguments or ""):
            for name in (f"builtins.{written}", f"{top_level(owner)}.{last_part(written)}"):
                yield found(name, is_function=True, takes_receiver=True)
        if arguments not in _NO_ARGUMENTS or hint["rest"].startswith(" = "):
            continue  # The name alone would mean something else.
        if fault.kind is Kind.KEYWORD:
            yield found(written)
        elif fault.kind is Kind.MEMBER:
            yield found(f"{owner}.{last_part(written)}")
            if last_part(written) == old and top_level(written) == top_level(owner):
                yield found(written, is_function=True)
        else:
            if _PLACE.match(hint[0]):
                yield found(f"{written}.{old}")
            yield from map(found, _meanings(written, fault.name, text))


def _hinted_calls(
    fault: Fault, installed: Installed, parameters: Sequence[str]
) -> Iterator[Replacement]:
    """Yield each hint that is a call with the old function's first parameters, as `g(a, n=0)`."""
    for text, basis in statements_about(fault, installed) if fault.kind is Kind.NAME else ():
        hint = next(_other_names(fault, text), None) if RETIREMENT.search(text) else None
        if not (hint and hint["arguments"]) or _CONDITION.search(hint["rest"]):
            continue
        tree = parse(f"f{hint['arguments']}") or ast.Module([], [])
        used = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)][1:]
        if used and sorted(used) == sorted(parameters[: len(used)]):
            old = f"{fault.name}({', '.join(parameters[: len(used)])})"
            for name in _meanings(hint["name"], fault.name, text):
                recipe = Recipe(old, name + hint["arguments"])
                yield Replacement(fault, "", basis, recipes=(recipe,))


def _other_names(fault: Fault, text: str) -> Iterator[re.Match[str]]:
    """Yield the hints, except the subject of a sentence such as "using `x` is deprecated"."""
    for hint in _HINT.finditer(text):
        if last_part(hint["name"]) != fault.word or not RETIREMENT.search(hint["rest"]):
            yield hint


def _meanings(written: str, old: str, text: str) -> list[str]:
    """Return the qualified names that a hint may mean."""
    owner, _, word = old.rpartition(".")
    first, dot, rest = written.partition(".")
    # `np.nan` is beside the old name if the text calls that `np.NaN`.
    beside = [f"{owner}.{rest}"] if dot and f"{first}.{word}" in text else []
    absolute = [written] if dot or not owner else []
    relative = [f"{prefix}.{written}" for prefix in (owner, top_level(old), "builtins") if prefix]
    if f"builtin `{written}`" in text:
        relative.reverse()
    aliased = [f"{top_level(old)}.{rest}"] if dot else []  # The text may call the package `np`.
    return list(dict.fromkeys([*beside, *absolute, *relative, *aliased]))


def _from_tools(fault: Fault, installed: Installed) -> Iterator[Replacement]:
    owner, _, word = fault.name.rpartition(".")
    if fault.kind is Kind.MEMBER:
        for name in (f"{each}.{word}" for each in fault.classes):
            if method := ruff_fixes.ask_about_method(name):
                yield Replacement(fault, f"{owner}.{method}", Basis.RUFF)
            if name in stdlib.RENAMED:
                yield Replacement(fault, f"{owner}.{last_part(stdlib.RENAMED[name])}", Basis.STDLIB)
        return
    if new := ruff_fixes.ask_about_name(fault.name).replacement:
        yield Replacement(fault, new.lstrip("-"), Basis.RUFF, "-" if new[0] == "-" else "")
    if method := ruff_fixes.ask_about_method(fault.name):  # As in `TestCase.assertEquals`.
        yield Replacement(fault, f"{owner}.{method}", Basis.RUFF)
    version = django_fixes.installed_version(fault, installed)
    if version and (renamed := django_fixes.ask_about_name(fault.name, version)):
        yield Replacement(fault, renamed, Basis.DJANGO_UPGRADE)
    if renamed := stdlib.RENAMED.get(fault.name):
        is_standard = top_level(renamed) in sys.stdlib_module_names
        yield Replacement(fault, renamed, Basis.STDLIB if is_standard else Basis.OUTSIDE_STDLIB)


def _guesses(fault: Fault, installed: Installed) -> Iterator[Replacement]:
    if fault.is_warning:
        return  # The name still works, so there is no need to risk a guess.
    at_top = f"{top_level(fault.name)}.{fault.word}"
    places = installed.moved(fault.name) if fault.kind is Kind.NAME else []
    if len(places) == 1 or at_top in places:
        yield Replacement(fault, at_top if at_top in places else places[0], Basis.MOVED)
    if fault.kind is Kind.MEMBER:
        yield Replacement(fault, at_top, Basis.MOVED, is_function=True, takes_receiver=True)
    # A package once carried, or passed on, a module that is also there in its own right.
    if fault.kind is Kind.NAME and installed.look_up(fault.word).module == fault.word:
        yield Replacement(fault, fault.word, Basis.MOVED)
    if earlier := EarlierDefinition.of(fault, installed):
        yield from (Replacement(fault, name, Basis.SAME_SHAPE) for name in earlier.successors())
    for name in installed.similar(fault.name)[:1]:
        yield Replacement(fault, name, Basis.SIMILAR)
    if fault.kind is Kind.MEMBER and fault.word.startswith("iter"):  # As with Python 2's `dict`.
        owner = fault.name.removesuffix(fault.word)
        yield Replacement(fault, owner + fault.word.removeprefix("iter").lstrip("_"), Basis.SIMILAR)
