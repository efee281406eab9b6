"""From the records of cases, and their labels, to what is counted."""

import msgspec
import numpy as np

from stream_topk.batch.answers import right_answers
from stream_topk.batch.batch import NO_MISTAKE, Array, Batch, Labels, Shortlists
from stream_topk.errors import InputError
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.late.case_records import notes_of, unpack_cases
from stream_topk.metrics.late.label_records import Answers, as_judged, pack_judgements, split_judged
from stream_topk.metrics.late.log import Records
from stream_topk.metrics.late.notes import noted_candidates
from stream_topk.metrics.ranking.keys import UNPARSABLE_CANDIDATE, UNPARSABLE_LABEL
from stream_topk.metrics.ranking.outcomes import UNLABELLED_OUTCOME
from stream_topk.metrics.ranking.reduction import mistaken
from stream_topk.metrics.ranking.relevance import shortlist_gains
from stream_topk.metrics.ranking.shortlists import CUT_FROM_TIE, fit_labels, rank_shortlists
from stream_topk.settings.counting import Counting


class Judged(msgspec.Struct, gc=False):
    """Some cases that have met their labels."""

    places: Array
    """Where they are, or their labels, among those of the call."""
    cases: Counted
    judgements: Records
    records: Records
    """With `judgements`: what the index keeps of them from now on."""
    taken_back: Counted | None = None
    """What their earlier labels had counted."""


def judge(
    places: Array, records: Records, answers: Answers, settings: Counting, rows: Array | None = None
) -> list[Judged]:
    """A label that cannot fit its case is a miss, or an error if `rows` can say which it is."""
    judged = []
    for group, cases in unpack_cases(records):
        if len(group) == len(places):
            judged.append(_judge_alike(places, records, cases, answers, settings, rows))
        else:
            some = places[group], records.take(group), cases, answers.take(group)
            judged.append(_judge_alike(*some, settings, rows))
    return judged


def rejudge(
    places: Array, records: Records, answers: Answers, settings: Counting, rows: Array | None
) -> list[Judged]:
    """As `judge`, for records that hold the judgement of an earlier label."""
    judged, (earlier, records) = [], split_judged(records)
    for length in np.unique(earlier.sizes).tolist():
        alike = np.flatnonzero(earlier.sizes == length)
        for group, cases in unpack_cases(records.take(alike)):
            own = alike[group]
            taken_back = as_judged(cases, earlier.take(own), settings)
            each = _judge_alike(
                places[own], records.take(own), cases, answers.take(own), settings, rows
            )
            taken_back.sign, each.taken_back = -1, taken_back
            judged.append(each)
    return judged


def _judge_alike(
    places: Array,
    records: Records,
    cases: Counted,
    answers: Answers,
    settings: Counting,
    rows: Array | None,
) -> Judged:
    shortlists = cases.shortlists
    assert shortlists is not None
    labels, unfit = fit_labels(
        shortlists, answers.labels, answers.text, answers.tabular, settings.match
    )
    if labels.known is not None:
        unfit = unfit[labels.known[unfit]]
    if rows is not None and len(unfit):
        raise InputError(
            "this cannot be the answer of its case; give a column position for a matrix,"
            " and otherwise an id of the same type as the candidates, but never a one-hot row",
            "labels",
            int(rows[places[unfit[0]]]),
        )
    right = right_answers(labels, settings.min_grade)
    rank_shortlists(shortlists, right, cases.outcomes)
    if labels.known is not None:
        cases.outcomes[~labels.known] = UNLABELLED_OUTCOME
    if settings.diagnose:
        wrong = mistaken(cases.outcomes)
        cases.mistakes = _mistakes(wrong, shortlists, right)
        cases.source = _source(wrong, records, answers)
    if settings.also and labels.offsets is not None:
        kept = shortlists.keys, shortlists.scores, shortlists.facts[:, CUT_FROM_TIE]
        graded = np.asarray(labels.values), labels.offsets, labels.grades
        cases.gains = shortlist_gains(*kept, *graded, settings)
    return Judged(places, cases, pack_judgements(cases, answers.fingerprints), records)


def _source(wrong: Array, records: Records, answers: Answers) -> Batch:
    """What there is of the cases' own text: their labels, and the best candidates of misses."""
    source, notes = Batch(len(records.sizes)), notes_of(records)
    if answers.sent is not None:
        source.labels = msgspec.structs.replace(answers.labels, values=answers.sent)
    elif not answers.text:
        source.labels = answers.labels
    if notes.sizes.any():
        source.candidates, source.offsets = noted_candidates(notes, wrong)
    return source


def _mistakes(cases: Array, shortlists: Shortlists, labels: Labels) -> Array:
    """As `reduce` gives them for prompt labels: the first answer, and the best candidate."""
    mistakes, answers = np.full((len(shortlists.keys), 2), NO_MISTAKE), np.asarray(labels.values)
    if labels.offsets is not None:
        first = np.where(np.diff(labels.offsets) > 0, labels.offsets[:-1], len(answers))
        answers = np.append(answers, UNPARSABLE_LABEL)[first]
    has_best = shortlists.scores[:, 0][cases] > -np.inf
    mistakes[:, 0][cases] = answers[cases]
    mistakes[:, 1][cases] = np.where(has_best, shortlists.keys[:, 0][cases], UNPARSABLE_CANDIDATE)
    return mistakes
