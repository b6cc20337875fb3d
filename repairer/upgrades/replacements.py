"""Finds what took the place of a removed or deprecated name, and checks that it is installed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from repairer.upgrades import ruff_fixes, stdlib
from repairer.upgrades.faults import RETIREMENT, Fault, Kind
from repairer.upgrades.installed import PYTHON, Installed, Package
from repairer.upgrades.names import last_part, top_level

_HINT = re.compile(
    r"""\b(?:use|using|replaced\ (?:by|with)|(?:renamed|moved)\ to|in\ favou?r\ of|available\ as
          |superseded\ by|imported\ from|import\ (?:\S+\ )?from|(?:is|was)\ now)
    \s+(?:the\s+)?(?:(?:new|builtin|function|method|class|module|argument|parameter|keyword)\s+)*
    (?::\w+:)?[`'"~]*(?P<sign>-?)\.?(?P<name>[^\W\d](?:[\w.]*\w)?)
    (?P<arguments>\([^)]*\)|=[^\s`'"]*)?[`'"]*(?P<rest>[^.;\n]*)""",
    re.IGNORECASE | re.VERBOSE,
)
_PLACE = re.compile(r"moved|import", re.IGNORECASE)  # Such a hint may name only the new module.
# After the name, these say that more has to change, or that there is a choice.
_CONDITION = re.compile(r"\b(with|and|or|if|when|unless)\b")


class Basis(StrEnum):
    """Where a replacement comes from. The value ends a sentence."""

    MESSAGE = "as the package says"
    RUFF = "as ruff suggests"
    STDLIB = "its successor in the standard library"
    CHANGELOG = "as the changelog says"
    # These are guesses.
    CONDITIONAL = "which the package suggests with conditions"
    MOVED = "which has the same name"
    SIMILAR = "which has a similar name"

    @property
    def is_guess(self) -> bool:
        return self in (Basis.CONDITIONAL, Basis.MOVED, Basis.SIMILAR)


@dataclass(frozen=True)
class Replacement:
    """What to write in place of a fault's name."""

    fault: Fault
    name: str  # Qualified, like the fault's. For a keyword, the new keyword.
    basis: Basis
    sign: str = ""  # A minus, as in `-numpy.inf`.
    module: str = ""  # What has to be imported to reach it.

    @property
    def label(self) -> str:
        if self.fault.name in stdlib.NAIVE_UTC:
            return f"`{last_part(self.name)}` with `timezone.utc`"
        return f"`{self.sign}{self.name.removeprefix('builtins.')}`"


def find_replacement(fault: Fault, installed: Installed) -> Replacement | None:
    """Return the best replacement that exists in the environment, and is not deprecated too."""
    if fault.kind is Kind.CALL:
        return None
    for candidate in _candidates(fault, installed):
        if fault.kind is Kind.KEYWORD:
            parameters = installed.look_up(fault.name).parameters
            if candidate.name != fault.keyword and candidate.name in parameters:
                return candidate
        elif (
            candidate.name != fault.name and (found := installed.look_up(candidate.name)).is_usable
        ):
            return replace(candidate, module=found.module)
    return None


def statements_about(fault: Fault, installed: Installed) -> Iterator[str]:
    """Yield what the error, and then the package when asked directly, say about the fault."""
    yield fault.message
    if fault.kind is Kind.NAME:  # `from numpy import NaN` hides what `numpy.NaN` would say.
        yield installed.look_up(fault.name).complaint


def _candidates(fault: Fault, installed: Installed) -> Iterator[Replacement]:
    """Yield the possible replacements, from the most to the least reliable."""
    if new := stdlib.NAIVE_UTC.get(fault.name):
        yield Replacement(fault, new, Basis.STDLIB)
        return
    hinted = [
        each
        for text in statements_about(fault, installed)
        for each in _from_text(fault, text, Basis.MESSAGE)
    ]
    yield from (each for each in hinted if not each.basis.is_guess)
    if fault.kind is not Kind.KEYWORD:
        yield from _from_tools(fault)
    package = installed.package(fault)
    for entry in changelog_entries(fault, package):
        yield from _from_text(fault, entry[1], Basis.CHANGELOG)
    yield from (each for each in hinted if each.basis.is_guess)
    # The templates correct a misspelt name of the standard library.
    if package and package.name != PYTHON and fault.kind is not Kind.KEYWORD:
        yield from _guesses(fault, installed)


def changelog_entries(fault: Fault, package: Package | None) -> list[tuple[str, str]]:
    """Return the version and the text of the entries that retire the fault's name."""
    word = re.compile(rf"\b{re.escape(fault.keyword or last_part(fault.name))}\b")
    entries = package.changelog if package else ()
    return [entry for entry in entries if word.search(entry[1]) and RETIREMENT.search(entry[1])]


def _from_text(fault: Fault, text: str, basis: Basis) -> Iterator[Replacement]:
    """Yield the replacements that a sentence such as "use `x` instead" names."""
    if not RETIREMENT.search(text):
        return
    old = last_part(fault.name)
    for position, hint in enumerate(_HINT.finditer(text)):
        if hint["arguments"] not in (None, "()", "(...)", "=", "=..."):
            continue  # The name alone would mean something else.
        is_plain = position == 0 and not _CONDITION.search(hint["rest"])
        if fault.kind is Kind.KEYWORD:
            names = [hint["name"]]
        elif fault.kind is Kind.MEMBER:
            names = [f"{fault.name.removesuffix(old)}{last_part(hint['name'])}"]
        else:
            names = _meanings(hint["name"], fault.name, text)
            if _PLACE.match(hint[0]):
                names.insert(0, f"{hint['name']}.{old}")
        for name in names:
            yield Replacement(fault, name, basis if is_plain else Basis.CONDITIONAL, hint["sign"])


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
    return list(dict.fromkeys([*beside, *absolute, *relative]))


def _from_tools(fault: Fault) -> Iterator[Replacement]:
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
    if fault.name in stdlib.RENAMED:
        yield Replacement(fault, stdlib.RENAMED[fault.name], Basis.STDLIB)


def _guesses(fault: Fault, installed: Installed) -> Iterator[Replacement]:
    if fault.is_warning:
        return  # The name still works, so there is no need to risk a guess.
    if fault.kind is Kind.NAME and len(places := installed.moved(fault.name)) == 1:
        yield Replacement(fault, places[0], Basis.MOVED)
    for name in installed.similar(fault.name)[:1]:
        yield Replacement(fault, name, Basis.SIMILAR)
