"""The demo's story, played through a real Producer and a real daemon on a simulated clock.

The script decides only what the model sends. Every alert and figure shown is the daemon's own.
"""

import asyncio
import time
from collections import deque
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from stream_topk.cli.demo.simulation import CASES_PER_MINUTE, one_minute
from stream_topk.client.http import ask
from stream_topk.client.producer import Producer
from stream_topk.daemon import notify
from stream_topk.daemon.engine import Engine
from stream_topk.daemon.serve import serve
from stream_topk.metrics.diagnosis.record import Diagnosis
from stream_topk.monitor.alerts.alert import Alert
from stream_topk.settings.daemon import Config
from stream_topk.store.clock import Clock
from stream_topk.views.terminal.printing import print_alerts, print_table
from stream_topk.views.terminal.screen import STATUS_PATH, Screen, Status
from stream_topk.views.why_tables import confusion_table, culprit_table, miss_table

LABEL_DELAY, SHIFT_AT, FIX_AT, END_AT = 10, 35, 58, 100
"""In simulated minutes. The story runs past its end while anything still fires."""
NARRATION = {
    0: f"A model classes {CASES_PER_MINUTE:,} molecules a minute. "
    f"Each label comes back from the lab {LABEL_DELAY} minutes later.",
    SHIFT_AT: "One lab starts sending far larger molecules. Their labels are not back yet.",
    SHIFT_AT + LABEL_DELAY: "The late labels of the larger molecules start to arrive.",
    FIX_AT: "The on-call engineer routes the larger molecules to another model.",
}
DEMO_WAIT_SECONDS = 300
TABLES_AT = (SHIFT_AT - 1, SHIFT_AT + LABEL_DELAY - 1, FIX_AT - 1)
"""All is well; only the estimate has fallen; the labels agree."""
WHY_ROWS = 3


class Story:
    """Plays the demo through a real daemon."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self.config = Config(
            listen=("tcp://127.0.0.1:0",),
            http="127.0.0.1:0",
            data=folder,
            bins={"heavy_atoms": (12, 19)},
            windows=("15m", "1h"),
        )
        self.pace = seconds / END_AT
        self.now = (time.time() // 60 - END_AT) * 60
        self.console = Console(highlight=False, markup=False)
        self.labelled = 0
        self.told: set[str] = set()
        """The kinds of alert that the reader knows to be firing."""

    async def play(self, keep: bool) -> None:
        # The story prints each alert itself.
        notify.log.disabled = True
        started: asyncio.Future[Engine] = asyncio.get_running_loop().create_future()
        async with asyncio.TaskGroup() as tasks:
            daemon = tasks.create_task(
                serve(
                    self.config, clock=Clock(self._clock, self._clock), started=started.set_result
                )
            )
            self.engine = await started
            self.url = f"http://{self.engine.addresses['http']}"
            self.console.print(f"Dashboard: {self.url}", style="bold")
            address = self.engine.addresses["listen"]
            async with Producer(address, timeout=DEMO_WAIT_SECONDS) as producer:
                await self._run(producer)
            if keep:
                self.console.print(f"\nThe dashboard stays at {self.url} until Ctrl-C.")
                await daemon
            daemon.cancel()

    def _clock(self) -> float:
        return self.now

    async def _run(self, producer: Producer) -> None:
        random = np.random.default_rng(0)
        at_the_lab: deque[tuple[Any, Any]] = deque()
        with Live(console=self.console, auto_refresh=False, transient=True) as live:
            for minute in range(2 * END_AT):
                if minute >= END_AT and not self.told:
                    break
                pause = asyncio.create_task(asyncio.sleep(self.pace))
                if minute in NARRATION:
                    self._say(minute, NARRATION[minute])
                if minute == FIX_AT:
                    note = {"text": "large molecules rerouted"}
                    await ask(self.url, "/api/v1/annotations", dict, body=note)
                batch, labels = one_minute(random, unfamiliar=SHIFT_AT <= minute < FIX_AT)
                ids = np.arange(CASES_PER_MINUTE) + minute * CASES_PER_MINUTE
                at_the_lab.append((ids, labels))
                times = self.now + np.arange(CASES_PER_MINUTE) * 60 / CASES_PER_MINUTE
                self.now += 60
                await asyncio.to_thread(producer.send, **batch, ids=ids, time=times)
                if minute >= LABEL_DELAY:
                    producer.send_labels(*at_the_lab.popleft())
                    self.labelled += CASES_PER_MINUTE
                await producer.aflush()
                await self._show(minute, live)
                await pause
        await self._print_table()

    async def _show(self, minute: int, live: Live) -> None:
        engine = self.engine
        # The daemon ticks by real seconds, which here would be several simulated minutes.
        await engine.run(engine.monitor.tick, self.now)
        self._tell(await engine.run(engine.monitor.firing), await engine.run(engine.monitor.alerts))
        if minute in TABLES_AT:
            await self._print_table()
        if minute == FIX_AT - 1:
            await self._print_why(minute)
        if self.console.is_terminal:
            live.update(Group("", Screen(await self._status(), alerts=0)), refresh=True)

    async def _print_table(self) -> None:
        while self.engine.snapshot["n"].max() != self.labelled:
            await self.engine.next_snapshot()
        self.console.print("", Screen(await self._status(), alerts=0), crop=False)

    async def _print_why(self, minute: int) -> None:
        self._say(minute, "The on-call engineer asks: stream-topk why")
        culprits, confusions, misses = (await ask(self.url, "/api/v1/why", Diagnosis)).frames()
        if culprits.height:
            print_table(culprit_table(culprits.head(WHY_ROWS)), self.console)
        print_table(confusion_table(confusions, WHY_ROWS), self.console)
        print_table(miss_table(misses.drop("time"), WHY_ROWS), self.console)

    def _tell(self, firing: list[Alert], events: list[Alert]) -> None:
        """Each kind of alert once as it starts and once as it ends; the tables show the rest."""
        kinds = {alert.kind for alert in firing}
        causes = sorted(firing, key=lambda alert: (not alert.echo, alert.drop or 0))
        begun = {alert.kind: alert for alert in causes}
        ended = {alert.kind: alert for alert in events}
        news = [(begun if kind in kinds else ended)[kind] for kind in sorted(kinds ^ self.told)]
        print_alerts((msgspec.to_builtins(alert) | {"id": None} for alert in news), self.console)
        self.told = kinds

    async def _status(self) -> Status:
        return await ask(self.url, STATUS_PATH, Status, {"window": "15m"})

    def _say(self, minute: int, sentence: str) -> None:
        self.console.print(Text.assemble((f"\nMinute {minute}. ", "bold cyan"), (sentence, "bold")))
