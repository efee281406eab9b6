from stream_topk.metrics.evaluator import evaluator_of
from stream_topk.metrics.state import EvaluatorState


def restored(parts, settings=None):
    return evaluator_of(EvaluatorState.restore(parts, settings))
