"""The kinds of alert, a file each. They are judged, and they head the status, in this order."""

from stream_topk.monitor.kinds import accuracy, invalid, labels, mix, new_stratum, scores, silence

KINDS = {
    "invalid": invalid.KIND,
    "accuracy": accuracy.KIND,
    "labels": labels.KIND,
    "silence": silence.KIND,
    "scores": scores.KIND,
    "mix": mix.KIND,
    "new_stratum": new_stratum.KIND,
}
