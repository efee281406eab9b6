"""Which column is which, from the names alone. Case, spaces and hyphens do not matter."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from stream_topk.errors import InputError
from stream_topk.files.layout import Layout, split_list

# Each role is a field of Layout. Its first two names win over the rest, and those over _ALSO.
USUAL_NAMES = {
    "scores": ("scores", "score", "logits", "probabilities", "probs", "probability", "y_score"),
    "candidates": ("candidates", "candidate", "predictions", "prediction"),
    "label": ("label", "labels", "target", "targets", "y_true", "true_label", "answer"),
    "relevant": ("relevant", "relevance", "is_relevant", "correct", "is_correct", "rel"),
    "rank": ("rank", "ranks"),
    "time": ("time", "timestamp"),
    "id": ("id", "ids", "case_id", "query_id", "qid"),
}
ROLES = tuple(USUAL_NAMES)

SCORE_WORD = "(?:scores?|logits?|probs?|probas?|probabilit(?:y|ies)|log_?probs?|conf|confidences?)"
CLASS_WORD = "(?:class|classes|labels?|ids?|index|indexes|indices|idx|names?|preds?|predictions?)"
ITEM = re.compile(r"(doc|document|corpus|item|passage|product|movie)_?id|docno|pid|item|candidate")
"""A column that names one candidate of many, in a table of a row per candidate."""
TRUTH = re.compile(
    rf"(y_?)?(truth|gold|ground_?truth|gt|actual|obs|observed)(_{CLASS_WORD})?"
    rf"|(true|target|correct)_({CLASS_WORD}|answers?|smiles)|y_?true|label_true|y_test"
)
_TOP = r"top_?(?:k|\d+)"
_ALSO = {
    "scores": re.compile(
        rf"((y|y_pred|pred|predicted|prediction|class|candidate|top|{_TOP})_)?{SCORE_WORD}"
        "|similarit(y|ies)"
    ),
    "candidates": re.compile(
        rf"(y_?)?(pred|preds|predict|predicted|prediction|hat)(_({CLASS_WORD}|smiles))?"
        rf"|(top|{_TOP}|candidate|ranked|retrieved|recommended)_({CLASS_WORD}|docs|items|smiles)"
        rf"|{_TOP}|retrieved|recommendations|hypotheses|beams|n_?best|ranking|{ITEM.pattern}"
    ),
    "label": re.compile(
        rf"{TRUTH.pattern}|answers|references?|label_ids?|relevant_(ids|docs|items)"
    ),
}
_FAMILY = re.compile(
    rf"(y_)?(pred_)?(p|{SCORE_WORD}|candidates?|cand|pred|prediction|top|guess|class|label|index)"
    rf"(_.+|\d+(_.+)?)|.+_{SCORE_WORD}"
)
_USUAL_ROLES = {name: role for role, names in USUAL_NAMES.items() for name in names}
_LETTER = re.compile(r"[^\W\d_eE]")
# The row numbers that pandas and R write: without a name, or with the one given on reading them.
_ROW_NUMBERS = re.compile(r"\(column 1\)|Unnamed: 0(\.\d+)?|__index_level_\d+__|")
_SHOWN_COLUMNS = 40
# In prob_-1, the hyphen is a sign.
_GAP = r"[\s_-](?:[\s_]|-(?!\d))*"


@lru_cache(1 << 16)
def fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def word(name: str) -> str:
    """`fold`, also of R's dots: .pred_class is pred_class."""
    return fold(name).replace(".", "_").strip("_")


def natural(name: str) -> list[str | int]:
    """A sort key that puts top_2 before top_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


@lru_cache(1 << 16)
def usual_role(name: str) -> str | None:
    others = (role for role, form in _ALSO.items() if form.fullmatch(word(name)))
    return _USUAL_ROLES.get(word(name)) or next(others, None)


def precedence(name: str) -> int:
    """0 for a role's first two names, 1 for its other usual ones, and 2 for the rest."""
    role = _USUAL_ROLES.get(word(name))
    return 2 if role is None else int(word(name) not in USUAL_NAMES[role][:2])


def role_of(name: str, layout: Layout) -> str | None:
    """What a column of this name holds, if anything."""
    for role in ROLES:
        if (given := getattr(layout, role)) and _is_named(name, given):
            return role
    usual = usual_role(name)
    return usual if usual and getattr(layout, usual) is None else None


def is_wide(name: str, layout: Layout) -> bool:
    """Whether this may be one of several columns that share a role."""
    patterns = [given for given in (layout.scores, layout.candidates) if given]
    if patterns:
        return any("*" in given and _is_named(name, given) for given in patterns)
    return bool(_FAMILY.fullmatch(word(name)))


def recognised(names: Sequence[str], layout: Layout) -> int:
    """How many roles and strata these names cover."""
    words = [name for name in names if _LETTER.search(name)]
    roles = {role_of(name, layout) or usual_role(name) for name in words}
    if sum(bool(_FAMILY.fullmatch(word(name))) for name in words) > 1:
        roles.add("wide")
    others = {*map(fold, [*layout.by, layout.label_id or ""])}
    return len(roles - {None}) + len({*map(fold, words)} & others)


def alternatives(names: Iterable[str]) -> str:
    return " or ".join(map(repr, names))


def some(names: Sequence[str], most: int) -> str:
    """The first names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


class Columns:
    """A file's column names, to be asked for by role.

    `fixed` are the roles that its format, or another file, has decided. The user outranks them.
    """

    def __init__(self, names: Iterable[str], layout: Layout, fixed: Mapping[str, str] = {}) -> None:
        self.names = list(names)
        self.data = [name for name in self.names if not _ROW_NUMBERS.fullmatch(name)]
        self.layout = layout
        self._folded: dict[str, list[str]] = defaultdict(list)
        for name in self.names:
            self._folded[fold(name)].append(name)
        self.given = {**fixed} | {
            role: name for role in ROLES if (name := getattr(layout, role)) is not None
        }

    def find(self, name: str) -> str | None:
        found = self._folded.get(fold(name), [])
        if name in found and f"{name} " not in found:
            return name
        if len(found) > 1:
            raise InputError(f"has more than one column named {name!r}")
        return found[0] if found else None

    def of(self, role: str) -> str | None:
        """The column that was given a role, else the one with a usual name."""
        found = self.rivals(role)
        if len(found) > 1 and precedence(found[0]):
            raise InputError(
                f"could take its {role} from {alternatives(found)}; choose with --{role}"
            )
        return found[0] if found else None

    def rivals(self, role: str) -> list[str]:
        """The column that was given a role, else all with a usual name, the likeliest first."""
        if role in self.given:
            found = self.find(self.given[role]) if self.given[role] else None
            return [found] if found else []
        usual = [name for name in self.free() if usual_role(name) == role]
        order = {name: place for place, name in enumerate(USUAL_NAMES[role])}
        usual.sort(key=lambda name: order.get(word(name), len(order)))
        return [name for name in usual if self.find(name.rstrip())]

    def free(self) -> list[str]:
        """The columns that were given no role by name."""
        given = [name for names in self.given.values() for name in (names, *split_list(names))]
        claimed = {*map(fold, given)}
        return [name for name in self.data if fold(name) not in claimed]

    def several(self, role: str) -> dict[str, str]:
        """The columns that a list or a pattern gives a role, each with the rest of its name."""
        given = self.given.get(role)
        if not given or self.find(given) or not ("*" in given or "," in given):
            return {}
        found: dict[str, str] = {}
        strata = {*map(self.find, self.layout.by)}
        for part in split_list(given):
            if name := self.find(part):
                found[name] = name
                continue
            names = [name for name in self.free() if name not in strata]
            hits = filter(None, map(_pattern(part.removeprefix("!")).fullmatch, names))
            rests = {hit[0]: "".join(hit.groups()).strip() for hit in hits}
            if not rests:
                raise self.missing(f"column {part!r}", f"check --{role}")
            if part.startswith("!"):
                found = {name: rest for name, rest in found.items() if name not in rests}
            else:
                found = found | rests | found
        return found

    def listed(self, role: str) -> set[str | None]:
        """The columns that were given a role by their whole names, and not by a pattern."""
        return {*map(self.find, split_list(self.given.get(role, "")))}

    def missing(self, what: str, cure: str) -> InputError:
        shown = some(self.names, _SHOWN_COLUMNS) or "none"
        return InputError(f"has no {what}; {cure}. Its columns: {shown}")


def _is_named(name: str, given: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in _patterns(given))


@lru_cache
def _patterns(given: str) -> list[re.Pattern[str]]:
    return [_pattern(part) for part in {given, *split_list(given)} if part]


@lru_cache
def _pattern(given: str) -> re.Pattern[str]:
    parts = (_GAP.join(map(re.escape, re.split(r"[\s_-]+", part))) for part in given.split("*"))
    return re.compile(rf"\s*{'(.*)'.join(parts)}\s*", re.IGNORECASE)
