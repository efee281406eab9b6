import numpy as np

from tests.metrics.estimate.shifts import mean_of, pairs_in


def test_the_estimate_beats_cbpe_on_real_shifts(real_data):
    pairs, random = list(pairs_in(real_data / "shift")), np.random.default_rng(0)
    for labels, repeats, target in (0, 1, 1.25), (100, 4, 2.5):
        families, ours, theirs, held = [], [], [], []
        for family, reference, shifted, truth, cbpe in pairs * repeats:
            chosen = random.permutation(len(shifted.labels)) < labels
            rows = shifted.counted(chosen).snapshot(reference)
            estimate, low, high = (
                rows.select("estimate", "estimate_low", "estimate_high").to_numpy().T
            )
            families.append(family)
            ours.append(abs(estimate - truth) + 0 * cbpe)
            theirs.append(abs(cbpe - truth))
            held.append(((low <= truth) & (truth <= high)) + 0 * cbpe)
        ours, theirs, held = (mean_of(families, np.array(each)) for each in (ours, theirs, held))
        assert theirs / ours > target
        assert held > 0.9
