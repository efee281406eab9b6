"""A PyTorch evaluation loop: a small model learns Python source, then meets text in capitals.

Logits of shape (batch, steps, classes) go in as they are, and a label of -100 is left out. With a
Hugging Face causal model, the call is `update(output.logits[:, :-1], labels[:, 1:])`.
"""

import inspect
import queue
import textwrap

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from stream_topk import Evaluator


def batches(text):
    """Inputs and next characters of 32 lines at a time, padded to the longest."""
    lines = [line.strip().encode("ascii", "ignore") for line in text.splitlines()]
    lines = [torch.tensor(list(line)) for line in lines if len(line) > 1]
    for start in range(0, len(lines), 32):
        padded = pad_sequence(lines[start : start + 32], batch_first=True, padding_value=-100)
        yield padded[:, :-1].clamp(min=0), padded[:, 1:]


torch.manual_seed(0)
model = torch.nn.Embedding(128, 128)
for inputs, labels in list(batches(inspect.getsource(textwrap))) * 10:
    cross_entropy(model(inputs).transpose(1, 2), labels).backward()
    model.weight.data -= 100 * model.weight.grad
    model.zero_grad()

evaluator = Evaluator(k=(1, 5))
texts = {"code": inspect.getsource(queue), "capitals": textwrap.TextWrapper.__doc__.upper()}
with torch.no_grad():
    for name, text in texts.items():
        for inputs, labels in batches(text):
            evaluator.update(model(inputs), labels, by={"text": name})

snapshot = evaluator.snapshot(baseline=("text", "code")).filter(by="text")
print(snapshot.select("stratum", "k", "n", "accuracy", "low", "high", "chance", "drop"))
