from datetime import timedelta

import numpy as np
import pytest

from stream_topk import Evaluator, InputError


def test_settings_take_one_form():
    settings = Evaluator(
        k=np.array([50, 1, 1]), bins={"x": 19}, windows=[timedelta(hours=1)]
    ).settings
    assert (settings.k, settings.depth) == ((1, 50), 50)
    assert (settings.bins, settings.windows) == ({"x": (19,)}, ("3600s",))


@pytest.mark.parametrize(
    "mistake",
    [
        {"k": 0},
        {"k": ()},
        {"k": (1.5,)},
        {"k": 10**6},
        {"ties": "average"},
        {"confidence": 95},
        {"dedupe": "no"},
        {"match": "inchi"},
        {"bins": [19]},
        {"bins": {"x": [25, 19]}},
        {"bins": {"x": ["19"]}},
        {"cross": ["region", "model"]},
        {"windows": ["5 parsecs"]},
        {"windows": ["0s"]},
        {"depth": 2},
        {"label_wait": "soon"},
    ],
    ids=repr,
)
def test_a_bad_setting_is_named(mistake):
    with pytest.raises(InputError, match=f"^{next(iter(mistake))}: "):
        Evaluator(**mistake)
