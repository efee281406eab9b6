"""Labels as records: one that waits for its case, and what a label made of its case.

    a waiting label    fingerprint | form | keys | grades, if any | a note, if any
    a judgement        fingerprint | words in all | outcome | mistake | gains, if there are any

A fingerprint tells a repeated label from another one. A judgement is what went into the counts, so
that a correction can take back exactly that. The case's own record follows it.
"""

from collections.abc import Iterator
from typing import cast

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_topk.batch.answers import ignoring, keeping
from stream_topk.batch.batch import NO_LABEL, NO_MISTAKE, Array, Labels, LateLabels, Text
from stream_topk.batch.outcome import OUTCOME_FIELDS
from stream_topk.batch.read.containers import offsets_of
from stream_topk.batch.slicing import pick
from stream_topk.kernels.hashing import hash_sets
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.late.log import Records
from stream_topk.metrics.late.notes import pack_notes, unpack_notes
from stream_topk.metrics.ranking.keys import UNPARSABLE_LABEL, keys_of
from stream_topk.metrics.ranking.outcomes import sorted_within
from stream_topk.settings.counting import Counting

_FORM, _KEYS = 1, 2
_TEXT, _GRADED, _NOTED, _IGNORED, _TABULAR, _CORRECTS = (1 << bit for bit in range(6))
_GROUPING, _COUNT_SHIFT = _TEXT | _GRADED | _NOTED | _TABULAR | _CORRECTS, 8
_LENGTH, _OUTCOME = 1, 2
_MISTAKE = _OUTCOME + OUTCOME_FIELDS // 2
_GAINS = _MISTAKE + 2


class Answers(msgspec.Struct, gc=False):
    """Labels ready to be ranked."""

    labels: Labels
    """The values are int64 keys. `known` is False for an ignored label."""
    text: bool
    fingerprints: Array
    sent: "Text | None" = None
    """The text of each key, where it is kept."""
    tabular: bool = False
    """They came as lists of one length, as a one-hot matrix would."""
    corrects: bool = False

    def take(self, cases: Array) -> "Answers":
        """`cases` must rise."""
        labels, entries, offsets = self.labels, cases, None
        if labels.offsets is not None:
            lengths = np.diff(labels.offsets)[cases]
            entries, offsets = _spans(labels.offsets[cases], lengths)
        known = None if labels.known is None else labels.known[cases]
        grades = None if labels.grades is None else labels.grades[entries]
        taken = Labels(np.asarray(labels.values)[entries], offsets, known, grades)
        sent = None if self.sent is None else pick(self.sent, entries)
        return replace(self, labels=taken, fingerprints=self.fingerprints[cases], sent=sent)


def keyed_answers(late: LateLabels, settings: Counting) -> tuple[Answers, Array | None]:
    """The labels that are not null, and their rows unless that is all of them."""
    labels, tabular = late.labels, False
    text, given = not isinstance(labels.values, np.ndarray), labels.known
    if not text:
        named = np.asarray(labels.values) != NO_LABEL
        if labels.offsets is not None:
            lengths = np.diff(labels.offsets)
            labels, tabular = keeping(labels, named), bool(named.all())
            tabular &= len(np.unique(lengths if given is None else lengths[given])) == 1
            named = (np.diff(np.asarray(labels.offsets)) > 0) | (lengths == 0)
        given = named if given is None else given & named
    counted = None
    if settings.ignore_label is not None:
        labels, ignored = ignoring(labels, settings.ignore_label)
        counted = ~ignored if ignored.any() else None
    keys = keys_of(labels.values, settings.match if text else None, UNPARSABLE_LABEL)
    sent = cast(Text, labels.values) if text and settings.diagnose else None
    labels = Labels(np.array(keys, np.int64), labels.offsets, counted, labels.grades)
    answers = Answers(labels, text, fingerprints_of(labels), sent, tabular, late.replace)
    if given is None or given.all():
        return answers, None
    return answers.take(rows := np.flatnonzero(given)), rows


def fingerprints_of(labels: Labels) -> Array:
    """The same for the same answers and grades, in any order."""
    keys = np.asarray(labels.values)
    each = np.arange(len(keys) + 1)
    if labels.offsets is None:
        return hash_sets(keys, each)
    if labels.grades is not None:
        keys = hash_sets(keys, each) + labels.grades.view(np.int64)
    return hash_sets(sorted_within(keys, labels.offsets), labels.offsets)


def pack_labels(answers: Answers) -> list[Records]:
    """The parts of each label's record."""
    labels, size = answers.labels, len(answers.fingerprints)
    graded, noted = labels.grades is not None, answers.sent is not None
    counts = np.ones(size, np.int64) if labels.offsets is None else np.diff(labels.offsets)
    records = Records.blank(_KEYS + counts * (1 + graded))
    words, starts = records.words, records.starts
    form = _TEXT * answers.text + _GRADED * graded + _NOTED * noted
    form += _TABULAR * answers.tabular + _CORRECTS * answers.corrects
    ignored = 0 if labels.known is None else _IGNORED * ~labels.known
    words[starts] = answers.fingerprints
    words[starts + _FORM] = (counts << _COUNT_SHIFT) + (form + ignored)
    places = starts + _KEYS if labels.offsets is None else _spans(starts + _KEYS, counts)[0]
    words[places] = labels.values
    if labels.grades is not None:
        words[places + np.repeat(counts, counts)] = labels.grades.view(np.int64)
    return [records] if answers.sent is None else [records, pack_notes(answers.sent, counts)]


def unpack_labels(records: Records) -> Iterator[tuple[Array, Answers]]:
    """Labels in groups of one form, each with its places in `records`."""
    words = records.words
    forms = words[records.starts + _FORM]
    for form in np.bincount(forms & _GROUPING).nonzero()[0].tolist():
        group = (forms & _GROUPING == form).nonzero()[0]
        starts, graded = records.starts[group], bool(form & _GRADED)
        counts, places, offsets = forms[group] >> _COUNT_SHIFT, starts + _KEYS, None
        if graded or (counts != 1).any():
            places, offsets = _spans(places, counts)
        answers = Answers(
            labels := Labels(words[places], offsets), bool(form & _TEXT), words[starts]
        )
        answers.tabular, answers.corrects = bool(form & _TABULAR), bool(form & _CORRECTS)
        if graded:
            labels.grades = words[places + np.repeat(counts, counts)].view(np.float64)
        if (ignored := forms[group] & _IGNORED).any():
            labels.known = ignored == 0
        if form & _NOTED:
            notes = records.take(group).without_first(_KEYS + counts * (1 + graded))
            answers.sent = unpack_notes(notes)[0]
        yield group, answers


def pack_judgements(cases: Counted, fingerprints: Array | int) -> Records:
    size, gains = len(cases.outcomes), cases.gains
    width = _GAINS + (0 if gains is None else gains[0].size)
    words = np.empty((size, width), np.int64)
    words[:, 0], words[:, _LENGTH] = fingerprints, width
    words[:, _OUTCOME:_MISTAKE] = np.ascontiguousarray(cases.outcomes).view(np.int64)
    words[:, _MISTAKE:_GAINS] = NO_MISTAKE if cases.mistakes is None else cases.mistakes
    if gains is not None:
        words[:, _GAINS:].view(np.float64)[:] = gains.reshape(size, -1)
    return Records(words.reshape(-1), np.arange(0, size * width, width), np.full(size, width))


def bare_judgements(fingerprints: Array) -> Records:
    """For ids joined by the first release, which kept nothing more. No case follows these."""
    records = Records.blank(np.full(len(fingerprints), _OUTCOME))
    records.words[::_OUTCOME], records.words[_LENGTH::_OUTCOME] = fingerprints, _OUTCOME
    return records


def split_judged(records: Records) -> tuple[Records, Records]:
    """The judgements and the cases in the records of ids that have both."""
    lengths = records.words[records.starts + _LENGTH]
    return Records(records.words, records.starts, lengths), records.without_first(lengths)


def as_judged(cases: Counted, judgements: Records, settings: Counting) -> Counted:
    """Unpacked cases as they went into the counts. The judgements must be of one length."""
    words = judgements.words[judgements.starts[:, None] + np.arange(judgements.sizes[0])]
    outcomes = words[:, _OUTCOME:_MISTAKE].copy().view(np.int32)
    judged = replace(cases, outcomes=outcomes)
    if settings.diagnose:
        judged.mistakes = words[:, _MISTAKE:_GAINS].copy()
    if settings.also and words.shape[1] - _GAINS == 2 * len(settings.k):
        judged.gains = words[:, _GAINS:].copy().view(np.float64).reshape(len(words), -1, 2)
    return judged


def _spans(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """Every index in runs of these starts and lengths, and the offsets of the runs among them."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1]), offsets
