"""/metrics as read by prometheus-client's parser, which shares no code with our writer."""

from prometheus_client.parser import text_string_to_metric_families

AWKWARD_NAMES = [
    'a"b',
    "back\\slash\\n",
    "two\nlines",
    "} 1\nforged 1",
    "{}",
    "ü€🧪",
    "\r\t\x1b[0m",
]


class Scrape:
    def __init__(self, body):
        self.values, self.counters = {}, {}
        for family in text_string_to_metric_families(body.decode()):
            for name, labels, value, *_ in family.samples:
                key = name.removeprefix("stream_topk_"), frozenset(labels.items())
                assert key not in self.values, f"{key} is there twice"
                self.values[key] = value
                if family.type == "counter":
                    self.counters[key] = value

    def series(self, name, **labels):
        """The labels and value of each series of a metric that has these labels."""
        wanted = {(label, str(value)) for label, value in labels.items()}
        return [
            (dict(has), value)
            for (metric, has), value in self.values.items()
            if metric == name and wanted <= has
        ]

    def value(self, name, **labels):
        """The value of the one series with these labels; None if there is none."""
        found = self.series(name, **labels)
        assert len(found) <= 1, found
        return found[0][1] if found else None

    def strata(self, by):
        return {labels["stratum"] for labels, _ in self.series("labelled_cases_total", by=by)}
