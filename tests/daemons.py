"""A real daemon process on free loopback ports.

with Daemon(tmp_path, "--k", "1,5") as daemon:
    with Producer(daemon.address) as producer:
        producer.send(scores, labels)
    rows = daemon.wait_for_cases(len(labels))
"""

import asyncio
import json
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import Future
from pathlib import Path

import polars as pl

import stream_topk

PATIENCE = 180  # the first batch may wait for the compiler, on a busy machine
ANY_PORT = "tcp://127.0.0.1:0"
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_until(condition, seconds=PATIENCE, describe=lambda: ""):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while (result := condition()) is None or (not isinstance(result, pl.DataFrame) and not result):
        assert time.monotonic() < deadline, f"still not so after {seconds} s\n{describe()}"
        time.sleep(0.02)
    return result


def fetch(url, data=None, headers=None):
    """The status and body of an HTTP request; a POST if there is data."""
    try:
        with _direct.open(urllib.request.Request(url, data, headers or {}), timeout=60) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read()


def overall(snapshot, stream="default", window="all"):
    """A stream's overall rows, one per k."""
    return snapshot.filter(stream=stream, window=window, by="all").sort("k")


class Daemon:
    """`stream-topk serve` with its state in `folder/data`. A restart keeps the same ports.

    `config` is TOML text. `program` replaces `python -m stream_topk`, to inject faults.
    """

    def __init__(self, folder, *flags, config=None, pull=False, program=None, env=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data = self.folder / "data"
        self.flags = [str(flag) for flag in flags]
        if config is not None:
            (self.folder / "config.toml").write_text(config)
            self.flags.insert(0, str(self.folder / "config.toml"))
        self.program = program or [sys.executable, "-m", "stream_topk"]
        self.env = env
        self.bound = {"listen": ANY_PORT, "http": "127.0.0.1:0"}
        if pull:
            self.bound["pull"] = ANY_PORT
        self.process = None

    @property
    def address(self):
        return self.bound["listen"]

    @property
    def pull(self):
        return self.bound["pull"]

    @property
    def url(self):
        return f"http://{self.bound['http']}"

    @property
    def log(self):
        """What the latest process printed."""
        return (self.folder / "daemon.log").read_text()

    def start(self, wait=True):
        command = [*self.program, "serve", *self.flags, "--data", str(self.data)]
        for name, address in self.bound.items():
            command += [f"--{name}", address]
        with (self.folder / "daemon.log").open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self.env)
        if wait:
            self._wait(lambda: re.search(r"^ready$", self.log, re.MULTILINE))
            self.bound |= re.findall(r"^(listen|pull|http) +(?:http://)?(\S+)$", self.log, re.M)
        return self

    def stop(self):
        """SIGTERM; returns the exit code."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(PATIENCE)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        return self.start()

    def get(self, path, **headers):
        """The body of a GET that must succeed."""
        status, body = fetch(self.url + path, headers=headers)
        assert status == 200, (status, body)
        return body

    def json(self, path="/api/v1/snapshot"):
        return json.loads(self.get(path))

    def snapshot(self):
        return pl.read_parquet(self.data / "snapshot.parquet")

    def wait_for_cases(self, count, column="n", stream="default"):
        """The published snapshot, once a column of the stream's overall row has this count."""

        def reached():
            snapshot = self.snapshot()
            seen = overall(snapshot, stream)[column].max() or 0
            assert seen <= count or column == "pending", f"{column} is {seen}, past {count}"
            return snapshot if seen == count else None

        return self._wait(reached)

    def _check_running(self):
        assert self.process.poll() is None, f"exit code {self.process.returncode}\n{self.log}"

    def _wait(self, condition):
        def while_running():
            self._check_running()
            return condition()

        return wait_until(while_running, describe=lambda: self.log)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()


class Embedded(Daemon):
    """The same daemon on a thread of this process, which saves starting an interpreter."""

    def __init__(self, folder, clock=time.time, **settings):
        super().__init__(folder, pull=True)
        self.clock, self.settings = clock, settings

    log = ""

    def start(self):
        config = stream_topk.Config(**{"data": self.data, **self.bound, **self.settings})
        started, self.ended = Future(), Future()

        async def run():
            self.loop, self.task = asyncio.get_running_loop(), asyncio.current_task()
            try:
                await stream_topk.serve(config, clock=self.clock, started=started.set_result)
            except asyncio.CancelledError:
                self.ended.set_result(None)
            except Exception as error:
                self.ended.set_exception(error)

        threading.Thread(target=asyncio.run, args=[run()], daemon=True).start()
        self._wait(started.done)
        self.engine = started.result()
        self.bound = {name: self.engine.addresses[name] for name in self.bound}
        return self

    def stop(self):
        if not self.ended.done():
            self.loop.call_soon_threadsafe(self.task.cancel)
            self.ended.result(PATIENCE)

    kill = stop

    def counters(self):
        return self.engine.health()["counters"]

    def __enter__(self):
        return self.start()

    def _check_running(self):
        assert not self.ended.done(), self.ended.result()


def unused_address():
    """A loopback address where nothing listens yet."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"
