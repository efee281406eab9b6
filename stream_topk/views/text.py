"""Numbers and users' names as words: the one spelling that every view uses."""

import math
import re
import unicodedata
from datetime import UTC, datetime

from stream_topk.printable import inert as inert
from stream_topk.printable import shortened as shortened
from stream_topk.settings.names import ALL
from stream_topk.spelling import stratum_phrase

NOTHING = "-"
LEFT_TO_RIGHT = "\u200e"
"""An invisible mark that ends the reach of right-to-left text."""

_BETWEEN_PARTS = re.compile(r",(?! [-+.e\d]+\])")
"""Any comma but that within a bin, such as (19, 25]."""
_UNSEEN = re.compile("[\xa0\xad\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]")
# Persian, Indian scripts and emoji need these joiners between their letters.
_SPELT_JOINER = re.compile(r"(?<=[^\0-\x7f])\\u(200[cd])(?=[^\0-\x7f])")


def stratum_name(by: str, stratum: str) -> str:
    """A stratum as a reader would say it: "all", "region = eu", "heavy_atoms >19"."""
    if by == stratum == ALL:
        return ALL
    if "," not in by:
        return stratum_phrase(distinct(by), distinct(stratum))
    if '"' in stratum:  # A cross has quoted its own parts, since one holds a comma.
        return stratum_phrase(distinct(by), inert(stratum))
    return stratum_phrase(distinct(by), ",".join(map(distinct, _BETWEEN_PARTS.split(stratum))))


def distinct(name: str) -> str:
    """A name that looks like no other: " the" is quoted, and what cannot be seen is spelt out."""
    if not name.isprintable():
        name = inert(_UNSEEN.sub(lambda found: f"[{unicodedata.name(found[0]).lower()}]", name))
        name = _SPELT_JOINER.sub(lambda found: chr(int(found[1], 16)), name)
    is_plain = name and name == name.strip() and "  " not in name and not name.startswith('"')
    return name if is_plain else f'"{name}"'


def is_right_to_left(text: str) -> bool:
    """Whether it holds letters that would pull the figures beside them out of order."""
    return not text.isascii() and any(unicodedata.bidirectional(c) in ("R", "AL") for c in text)


def count(value: float | None) -> str:
    """A count, with decimals only where ties made it fractional."""
    if value is None:
        return NOTHING
    return f"{value:,.2f}".removesuffix(".00")


def percent(rate: float | None, digits: int = 2) -> str:
    """A fraction in hundredths, without the sign. Rounding never makes a perfect score."""
    if rate is None or math.isnan(rate):
        return NOTHING
    text = f"{100 * rate:z.{digits}f}"
    if rate < 1 - 1e-12 and float(text) == 100:
        return f">{100 - 10**-digits:.{digits}f}"
    return text


def interval(low: float | None, high: float | None, digits: int = 2) -> str:
    if low is None and high is None:
        return ""
    return f"[{percent(low, digits)}, {percent(high, digits)}]"


def plural(number: float, noun: str, nouns: str = "") -> str:
    return f"{count(number)} {noun if number == 1 else nouns or noun + 's'}"


def span(seconds: float) -> str:
    """A length of time in its largest whole unit."""
    for unit, size in [("day", 86400), ("hour", 3600), ("minute", 60)]:
        if seconds >= 2 * size:
            return plural(seconds // size, unit)
    return plural(max(0, int(seconds)), "second")


def moment(time: datetime | str | None) -> str:
    if isinstance(time, str):
        time = datetime.fromisoformat(time)
    return NOTHING if time is None else f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
