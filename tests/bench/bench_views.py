"""Dashboard and report at 1,000 and 10,000 strata, each with half an hour of history."""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from stream_topk import Producer
from stream_topk.cli.report import report
from stream_topk.store.runs import read_history
from tests.bench.timing import duration, race, row
from tests.browsers import chromium
from tests.daemons import PATIENCE, Daemon, overall, wait_until

SIZES, MINUTES, CASES_PER_STRATUM = (1000, 10_000), 30, 1
METHOD = (
    "A daemon holds half an hour of simulated cases in every stratum. Updates are asked for "
    "without a pause, so they include the rest that the daemon takes between them. No time "
    "should grow faster than the strata do."
)


def fill(daemon, strata, random):
    """Simulated ranks, in every stratum in every minute. Returns the overall top-1."""
    users = pl.Series([f"user-{i}" for i in range(strata)] * CASES_PER_STRATUM)
    start, cases = time.time() - 60 * MINUTES, MINUTES * len(users)
    with Producer(daemon.address, timeout=PATIENCE) as producer:
        for minute in range(MINUTES):
            ranks = random.geometric(0.7, len(users))
            producer.send(ranks=ranks, by={"user": users}, time=start + 60 * minute)
    wait_until(
        lambda: read_history(daemon.data).filter(by="all", k=1).collect()["n"].sum() == cases
    )
    return overall(daemon.wait_for_cases(cases))["accuracy"][0]


def opened(browser, url, last_chart):
    page = browser.new_page()
    page.set_default_timeout(1000 * PATIENCE)
    page.goto(url)
    page.wait_for_selector(f"{last_chart} .point")
    page.close()


def measure(strata, folder, random):
    with Daemon(folder) as daemon:
        accuracy = fill(daemon, strata, random)
        page = json.loads(daemon.get("/api/v1/view?window=all"))["html"]
        assert f"{accuracy:.1%}" in page
        calls = {
            "update the dashboard": lambda: daemon.get("/api/v1/view"),
            "write the HTML report": lambda: report(daemon.data, out=folder / "report.html"),
            "write the Markdown report": lambda: report(daemon.data, out=folder / "report.md"),
        }
        times = dict(zip(calls, race(*calls.values(), rounds=3), strict=True))
        assert f"accuracy is {accuracy:.2%}" in (folder / "report.md").read_text()
        if shutil.which("chromium"):
            with chromium() as browser:
                times["open the dashboard in Chromium"], times["open the report in Chromium"] = (
                    race(
                        lambda: opened(browser, daemon.url, "#ranks"),
                        lambda: opened(browser, (folder / "report.html").as_uri(), "#figure-0"),
                        rounds=3,
                    )
                )
    return times


def main(seed):
    random = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        small, large = (measure(size, Path(folder, str(size)), random) for size in SIZES)
    print(f"\n### Dashboard and report\n\n{METHOD}\n")
    row("Step", *(f"{size:,} strata" for size in SIZES), "Growth for 10x the strata")
    row(*["---"] * 4)
    for name in small:
        row(name, duration(small[name]), duration(large[name]), f"{large[name] / small[name]:.1f}x")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
