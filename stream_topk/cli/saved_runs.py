"""What commands say about a saved run that serves as the baseline."""

from stream_topk.settings.counting import Counting


def differences(ours: Counting, saved: Counting) -> list[str]:
    """Settings that make a drop from a saved run mean less than it seems to."""
    pairs = {
        name: (getattr(ours, name), getattr(saved, name))
        for name in ("ties", "dedupe", "match", "min_grade", "ignore_label")
    }
    pairs |= {
        f"bins of {name}": (edges, saved.bins[name])
        for name, edges in ours.bins.items()
        if name in saved.bins
    }
    return [
        f"the baseline was counted differently: {name} {then} there, {now} here"
        for name, (now, then) in pairs.items()
        if now != then
    ]
