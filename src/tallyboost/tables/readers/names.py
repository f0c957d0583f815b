"""Column names, matched as people retype them."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence

from tallyboost.errors import XGBoostError


def fold(text: str) -> str:
    """What is left of a text without its letter case, letter width and outer spaces."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


class Names:
    """A set of names, however they are typed."""

    def __init__(self, names: Iterable[str]) -> None:
        self._folded = set(map(fold, [names] if isinstance(names, str) else names))

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._folded


def find_columns(wanted: Sequence[str], present: Sequence[str], origin: str) -> list[str]:
    """Each wanted name as `origin` spells it: exactly, or else as the only one that folds to it."""
    exact, spare = set(present), dict[str, list[str]]()
    for name in exact.difference(wanted):
        spare.setdefault(fold(name), []).append(name)
    found = []
    for name in wanted:
        matches = [name] if name in exact else spare.pop(fold(name), [])
        if len(matches) != 1:
            others = [other for other in present if other not in wanted]
            close = difflib.get_close_matches(name, others, 1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise XGBoostError(f"{origin} has no column {name!r}.{hint}")
        found += matches
    return found
