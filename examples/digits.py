"""A scikit-learn classifier reads handwritten digits well, until one scanner turns noisy.

The images, the model and its scores are real. The scanners, the noise and the clock are simulated.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from stream_topk import Config, Monitor

images, digits = load_digits(return_X_y=True)
train, images, train_digits, digits = train_test_split(
    images / 16, digits, test_size=1400, random_state=0
)
model = LogisticRegression(max_iter=500).fit(train, train_digits)

# A Monitor is the daemon's counting and alerting, inside your own process.
monitor = Monitor(Config(k=(1, 3), windows=["10m"], alerts={"learn": 1000}))
random, start = np.random.default_rng(0), 1_700_000_000
for minute in range(40):
    chosen = random.choice(len(images), 200, replace=False)
    batch, scanner = images[chosen], random.choice(["east", "west"], 200)
    if minute >= 25:
        west = scanner == "west"
        batch[west] = np.clip(batch[west] + random.normal(0, 0.6, batch[west].shape), 0, 1)

    now = start + 60 * minute
    scores = model.predict_proba(batch)
    for alert in monitor.update(scores, digits[chosen], by={"scanner": scanner}, now=now):
        print(f"minute {minute}: {alert.severity}: {alert.message}")

snapshot = monitor.evaluator().snapshot(baseline=("scanner", "east"), now=now)
recent = snapshot.filter(window="10m", by="scanner")
print(recent.select("stratum", "k", "n", "accuracy", "low", "high", "drop"))
