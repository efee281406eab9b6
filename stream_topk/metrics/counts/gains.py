"""Recall and nDCG at each k, as trec_eval's `recall` and `ndcg_cut` define them.

A case with the answers {a: 2, b: 1} and the candidates x, b, a has, at k = 2, a recall of 1/2 and a
DCG of 1/log2(3). The best order would give 2 + 1/log2(3), and nDCG is their ratio. An answer counts
once, at its best copy. Where it ties, the tie rule says where it stands, as it does for a hit.
"""

from typing import Any

import numpy as np

from stream_topk.batch.batch import Array, Batch, for_kernel
from stream_topk.batch.outcome import ABOVE, INVALID
from stream_topk.kernels.jit import inlined, kernel
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.counts.summed import Entries, Summed
from stream_topk.metrics.counts.tally import FIRST, OPTIMISTIC, PESSIMISTIC, hits_at, next_chance
from stream_topk.metrics.ranking.keys import comparable
from stream_topk.metrics.ranking.outcomes import as_lists
from stream_topk.settings.counting import ALSO_NAMES, TIE_RULES, Counting


class Gains(Summed):
    """Under (stratum row, k): labelled cases, and their sums of recall and nDCG."""

    name = "gains"

    @staticmethod
    def is_on(settings: Counting) -> bool:
        return bool(settings.also)

    def value_count(self) -> int:
        return 1 + len(ALSO_NAMES)

    def entries(self, cases: Counted) -> Entries:
        k, gains = np.array(self.settings.k), cases.gains
        labelled = np.flatnonzero(cases.outcomes[:, ABOVE] >= INVALID)
        if gains is None:
            worths = np.ones(k[-1]), _discounts(k[-1])
            gains = np.dstack([hits_at(cases.outcomes, k, self.settings.ties, w) for w in worths])
        shape = 1 + len(cases.rows), len(labelled), len(k)
        keys, values = np.zeros((*shape, 2), np.int32), np.ones((*shape, self.value_count()))
        if len(cases.rows):
            keys[1:, :, :, 0] = cases.rows[:, labelled, None]
        keys[..., 1], values[..., 1:] = k, gains[labelled]
        owners = np.broadcast_to(labelled[:, None], shape).ravel()
        return Entries(owners, keys.reshape(-1, 2), values.reshape(-1, self.value_count()))

    def means(self, window: str, now: int, rows: Array) -> dict[str, Array]:
        """Each figure that was asked for, as (rows, k). NaN where there is no labelled case."""
        sums = self.grid(self.tables(window, now), rows, np.array(self.settings.k))
        with np.errstate(invalid="ignore", divide="ignore"):
            means = np.where(
                sums[..., :1] > 0, np.clip(sums[..., 1:] / sums[..., :1], 0, 1), np.nan
            )
        return {name: means[..., ALSO_NAMES.index(name)] for name in self.settings.also}


def gains_of(batch: Batch, settings: Counting) -> Array | None:
    """(cases, k, 2) for a batch with lists of answers. With one answer the outcome says it all."""
    labels = batch.labels
    if labels is None or labels.offsets is None or batch.outcomes is not None:
        return None
    if batch.candidates is None:
        assert batch.scores is not None
        keys, answers = np.arange(batch.scores.shape[-1]), np.asarray(labels.values)
    else:
        keys, answers = comparable(batch.candidates, labels.values, settings.match)
    gains, shared = [], batch.offsets is None
    for first, scores, offsets in as_lists(batch, keys, settings.dedupe, floats=True):
        ends = labels.offsets[first : first + len(offsets)]
        lists = scores, offsets, keys, shared, np.zeros(len(offsets) - 1, np.int64)
        gains.append(_gains(*lists, answers, ends, labels.grades, settings))
    return np.concatenate(gains)


def shortlist_gains(
    keys: Array,
    scores: Array,
    cut_from_tie: Array,
    answers: Array,
    offsets: Array,
    grades: Array | None,
    settings: Counting,
) -> Array:
    """The same for late labels. `answers` are the keys of all answers, whatever their grade."""
    ends = np.arange(len(keys) + 1) * keys.shape[1]
    lists = scores.ravel(), ends, keys.ravel(), False, cut_from_tie.astype(np.int64)
    return _gains(*lists, answers, offsets, grades, settings)


def _discounts(depth: int) -> Array:
    return 1 / np.log2(np.arange(2, depth + 2))


def _gains(*arguments: Any) -> Array:
    scores, offsets, keys, shared, cut, answers, ends, grades, settings = arguments
    k, least = np.array(settings.k), settings.min_grade
    gains = np.zeros((len(offsets) - 1, len(k), 2))
    if grades is None:
        grades, least = np.ones(len(answers)), None
    least = np.nextafter(0.0, 1.0) if least is None else least
    scores, offsets, cut, ends, grades = map(for_kernel, (scores, offsets, cut, ends, grades))
    keys, answers = for_kernel(keys, np.int64), for_kernel(answers, np.int64)
    rule = least, TIE_RULES.index(settings.ties), k, _discounts(k[-1])
    _fill_gains(scores, offsets, cut, ends, grades, keys, shared, answers, *rule, gains)
    return gains


@inlined
def _slot_of(slots: Array, size: int, answers: Array, key: int) -> int:
    slot = int((np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(40)) & (size - 1)
    while slots[slot] >= 0 and answers[slots[slot]] != key:
        slot = (slot + 1) & (size - 1)
    return slot


@kernel
def _fill_gains(
    scores: Array,
    offsets: Array,
    cut: Array,
    ends: Array,
    grades: Array,
    keys: Array,
    shared: bool,
    answers: Array,
    least: float,
    ties: int,
    k: Array,
    discounts: Array,
    gains: Array,
) -> None:
    most = 1
    for case in range(len(gains)):
        most = max(most, ends[case + 1] - ends[case])
    slots = np.empty(8 * most, np.int64)
    grade, best = np.empty(most), np.empty(most, scores.dtype)
    place, copies = np.empty(most, np.int64), np.empty(most, np.int64)
    for case in range(len(gains)):
        own, count = answers[ends[case] : ends[case + 1]], ends[case + 1] - ends[case]
        row = scores[offsets[case] : offsets[case + 1]]
        names = keys[0 if shared else offsets[case] :]
        size = 4
        while size < 4 * count:
            size *= 2
        for slot in range(size):
            slots[slot] = -1
        # An answer that is listed twice stands once, with its better grade.
        for index in range(count):
            slot = _slot_of(slots, size, own, own[index])
            grade[index], best[index], copies[index] = -np.inf, -np.inf, 0
            slots[slot] = index if slots[slot] < 0 else slots[slot]
            grade[slots[slot]] = max(grade[slots[slot]], grades[ends[case] + index])
        broken, lowest = False, np.inf
        for at in range(len(row)):
            score, index = row[at], slots[_slot_of(slots, size, own, names[at])]
            broken |= score != score
            if score > -np.inf:
                lowest = min(lowest, score)
                if index >= 0 and score > best[index]:
                    best[index], place[index], copies[index] = score, at, 1
                elif index >= 0 and score == best[index]:
                    copies[index] += 1
        right = 0
        for index in range(count):
            right += grade[index] >= least
        for index in range(0 if broken else count):
            if not copies[index] or not (grade[index] > 0 or grade[index] >= least):
                continue
            above = level = 0
            for at in range(len(row)):
                above += row[at] > best[index]
                level += row[at] == best[index]
            level += cut[case] if best[index] == lowest else 0
            others = level - copies[index]
            if others and ties == FIRST:
                for at in range(place[index]):
                    above += row[at] == best[index]
            elif others and ties in (OPTIMISTIC, PESSIMISTIC):
                # Better grades stand first for the optimist, and last for the pessimist.
                above += others if ties == PESSIMISTIC else 0
                for rival in range(count):
                    tied = copies[rival] > 0 and best[rival] == best[index]
                    if tied and (grade[rival], rival) > (grade[index], index):
                        above += -copies[rival] if ties == PESSIMISTIC else 1
            others = others if ties not in (FIRST, OPTIMISTIC, PESSIMISTIC) else 0
            chance = copies[index] / (others + copies[index])
            for passed in range(min(others + 1, k[-1] - above)):
                for column in range(len(k)):
                    if above + passed < k[column]:
                        gain = max(grade[index], 0.0) * discounts[above + passed]
                        gains[case, column, 0] += chance / right if grade[index] >= least else 0.0
                        gains[case, column, 1] += chance * gain
                chance = next_chance(chance, others, copies[index], passed)
        ideal = 0.0
        ordered = np.sort(grade[:count]) if count > 1 else grade[:count]
        for column in range(len(k)):
            for at in range(k[column - 1] if column else 0, min(k[column], count)):
                ideal += max(ordered[count - 1 - at], 0.0) * discounts[at]
            gains[case, column, 1] /= ideal if ideal > 0 else 1.0
