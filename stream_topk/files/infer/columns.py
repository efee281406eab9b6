"""Which column is which, from the names alone. Case, spaces and hyphens do not matter."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from stream_topk.errors import InputError
from stream_topk.files.layout import Layout

# Each role is a field of Layout. Its first two names win over the rest.
USUAL_NAMES = {
    "scores": ("scores", "score", "logits", "probabilities", "probs", "probability", "y_score"),
    "candidates": (
        *("candidates", "candidate", "predictions", "prediction"),
        *("doc_id", "docid", "corpus_id", "item_id"),
    ),
    "label": ("label", "labels", "target", "targets", "y_true", "true_label", "answer"),
    "relevant": ("relevant", "relevance", "is_relevant", "correct", "is_correct", "rel"),
    "rank": ("rank", "ranks"),
    "time": ("time", "timestamp"),
    "id": ("id", "ids", "case_id", "query_id", "qid"),
}
_PLACE = "(?:candidates?|cand|pred|prediction|top|guess)_?"
_FAMILIES = {
    "scores": re.compile(
        rf"(?P<start>(?:scores?|p|prob|proba|logit)_|{_PLACE}(?=\d+_(?:score|prob)$))"
        r".+?(?P<end>(?<=\d)_(?:score|prob))?"
    ),
    "candidates": re.compile(rf"(?P<start>{_PLACE})\d+(?P<end>)"),
}
_USUAL_ROLES = {name: role for role, names in USUAL_NAMES.items() for name in names}
_LETTER = re.compile(r"[^\W\d_eE]")
# The row numbers that pandas and R write: without a name, or with the one given on reading them.
_ROW_NUMBERS = re.compile(r"\(column 1\)|Unnamed: 0(\.\d+)?|__index_level_\d+__|")
_SHOWN_COLUMNS = 40


def fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def natural(name: str) -> list[str | int]:
    """A sort key that puts top_2 before top_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def role_of(name: str, layout: Layout) -> str | None:
    """What a column of this name holds, if anything."""
    for role in USUAL_NAMES:
        if (given := getattr(layout, role)) and _pattern(given).fullmatch(name):
            return role
    usual = _USUAL_ROLES.get(fold(name))
    return usual if usual and getattr(layout, usual) is None else None


def is_wide(name: str, layout: Layout) -> bool:
    """Whether this may be one of several columns that share a role."""
    return any(
        _pattern(given).fullmatch(name) and "*" in given
        if (given := getattr(layout, role))
        else form.fullmatch(fold(name))
        for role, form in _FAMILIES.items()
    )


def recognised(names: Sequence[str], layout: Layout) -> int:
    """How many roles and strata these names cover."""
    words = {name: fold(name) for name in names if _LETTER.search(name)}
    roles = {role_of(name, layout) or _USUAL_ROLES.get(word) for name, word in words.items()}
    for role, form in _FAMILIES.items():
        if sum(bool(form.fullmatch(word)) for word in words.values()) > 1:
            roles.add(role)
    return len(roles - {None}) + len({*words.values()} & {*map(fold, layout.by)})


class Columns:
    """A file's column names, to be asked for by role."""

    def __init__(self, names: Iterable[str], layout: Layout) -> None:
        self.names = list(names)
        self.data = [name for name in self.names if not _ROW_NUMBERS.fullmatch(name)]
        self.layout = layout
        self._folded: dict[str, list[str]] = defaultdict(list)
        for name in self.names:
            self._folded[fold(name)].append(name)

    def find(self, name: str) -> str | None:
        found = self._folded.get(fold(name), [])
        if name in found and f"{name} " not in found:
            return name
        if len(found) > 1:
            raise InputError(f"has more than one column named {name!r}")
        return found[0] if found else None

    def of(self, role: str) -> str | None:
        """The column that the user named for a role, else the one with a usual name."""
        given = getattr(self.layout, role)
        if given is not None:
            return self.find(given) if given else None
        found = self.usual(role)
        if len(found) > 1 and fold(found[0]) not in USUAL_NAMES[role][:2]:
            raise InputError(f"could take its {role} from {_or(found)}; choose with --{role}")
        return found[0] if found else None

    def usual(self, role: str) -> list[str]:
        claimed = {fold(given) for other in USUAL_NAMES if (given := getattr(self.layout, other))}
        return [
            found
            for name in USUAL_NAMES[role]
            if name not in claimed and (found := self.find(name))
        ]

    def wide(self, role: str) -> dict[str, str]:
        """The columns that share a role, each with the rest of its name."""
        given = getattr(self.layout, role)
        if given is None:
            given = self._only_family(role)
        if "*" not in given or self.find(given):
            return {}
        others = [self.of(other) for other in USUAL_NAMES if other not in _FAMILIES]
        taken = {*others, *map(self.find, self.layout.by)}
        hits = map(_pattern(given).fullmatch, self.data)
        rests = {
            hit[0]: "".join(hit.groups()).strip() for hit in hits if hit and hit[0] not in taken
        }
        places = {name: rest for name, rest in rests.items() if rest.strip("_- ").isdecimal()}
        # top* means top1 and top2, and not top1_score or topic.
        return places if places and role == "candidates" else rests

    def numbered(self) -> dict[str, str]:
        """The columns 0, 1, 2, ..., as pandas names those of a matrix."""
        names = [name for name in self.names if name.isdecimal()]
        in_order = len(names) > 1 and names == list(map(str, range(len(names))))
        return {name: name for name in names} if in_order else {}

    def missing(self, what: str, cure: str) -> InputError:
        shown = ", ".join(self.names[:_SHOWN_COLUMNS]) or "none"
        more = len(self.names) - _SHOWN_COLUMNS
        shown += f" and {more} more" if more > 0 else ""
        return InputError(f"has no {what}; {cure}. Its columns: {shown}")

    def _only_family(self, role: str) -> str:
        hits = [_FAMILIES[role].fullmatch(fold(name)) for name in self.names]
        families = Counter(f"{hit['start']}*{hit['end'] or ''}" for hit in hits if hit)
        patterns = [pattern for pattern, columns in families.items() if columns > 1]
        if len(patterns) > 1:
            raise InputError(f"could take its {role} from {_or(patterns)}; choose with --{role}")
        return patterns[0] if patterns else ""


@lru_cache
def _pattern(given: str) -> re.Pattern[str]:
    parts = (
        r"[\s_-]+".join(map(re.escape, re.split(r"[\s_-]+", part))) for part in given.split("*")
    )
    return re.compile(rf"\s*{'(.*)'.join(parts)}\s*", re.IGNORECASE)


def _or(names: Iterable[str]) -> str:
    return " or ".join(map(repr, names))
