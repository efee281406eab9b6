import io
import itertools
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import pytest
import zmq
from rich.console import Console

from stream_topk import InputError, Producer
from stream_topk.cli.watch import watch
from stream_topk.monitor.alerts.mutes import Mute
from stream_topk.views.terminal.screen import Screen, Status
from tests.daemons import PATIENCE, Embedded, fetch, wait_until
from tests.views.samples import CONTROLS, MARKUP, ranks

COMMAND = [sys.executable, "-m", "stream_topk"]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("watch")) as daemon:
        with Producer(daemon.address, timeout=PATIENCE) as producer:
            producer.send(ranks=ranks(900, 1000), by={"size": "small"})
            producer.send(ranks=ranks(1, 2), by={"size": [MARKUP, CONTROLS]})
        daemon.wait_for_cases(1002)
        yield daemon


def test_piped_it_prints_once_and_names_stay_text(daemon, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    watch(daemon.url)
    text = capsys.readouterr().out
    assert "Still learning" in text
    assert re.search(r"size = small +1,000 +90.0 \[88.0, 91.7\]", text)
    assert MARKUP in text
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("flags", [{"stream": "other"}, {"window": "7m"}, {"k": 2}])
def test_it_never_shows_something_else_than_was_asked(daemon, flags):
    with pytest.raises(InputError, match="the daemon has no"):
        watch(daemon.url, **flags)


def test_without_a_daemon_it_says_so():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="no daemon answers"):
            watch(f"127.0.0.1:{unused.getsockname()[1]}")


def test_the_screen_fits_a_small_terminal(daemon):
    status = msgspec.json.decode(daemon.get("/api/v1/status"), type=Status)
    status.rows *= 10
    console = Console(
        file=io.StringIO(), width=80, height=24, force_terminal=True, color_system=None
    )
    console.print(Screen(status), crop=False)
    lines = console.file.getvalue().splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80


def test_odd_addresses_fall_back_to_the_defaults(daemon):
    view = daemon.json("/api/v1/view?window=x&k=-1&by=a&stratum=b&page=%C2%B2&sort=x")
    assert "All cases" in view["html"]
    assert fetch(f"{daemon.url}/static/..%2Fmarkup.py")[0] == 404


def test_a_model_with_nothing_but_refused_batches_still_pages(tmp_path):
    ahead = itertools.count(time.time(), 1)
    with Embedded(tmp_path, clock=ahead.__next__) as daemon, zmq.Context() as context:
        with context.socket(zmq.PUSH) as push:
            push.linger = 0
            push.connect(daemon.pull)

            def pages():
                push.send_json({"ranks": [0]})
                return daemon.json("/api/v1/status")["models"] == {"default": "page"}

            wait_until(pages)
        page = daemon.json("/api/v1/view")["html"]
    assert re.search(r"Last refused, .* UTC: ranks", page)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_on_a_terminal_it_follows_the_daemon_and_notices_its_loss(daemon):
    ours, theirs = os.openpty()
    os.set_blocking(ours, False)
    screen = bytearray()

    def shows(words):
        with open(ours, "rb", buffering=0, closefd=False) as terminal:
            screen.extend(terminal.read(1 << 16) or b"")
        return words in screen

    environment = os.environ | {"TERM": "xterm"}
    process = subprocess.Popen([*COMMAND, "watch", daemon.url], stdout=theirs, env=environment)
    try:
        wait_until(lambda: shows(b"1,002"))
        daemon.stop()
        wait_until(lambda: shows(b"Disconnected"))
        screen.clear()
        daemon.start()
        wait_until(lambda: shows(b"1,002"))
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def test_the_demo_tells_its_story_in_order_and_leaves_nothing(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [*COMMAND, "demo", "--seconds", "0"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=environment,
        timeout=2 * PATIENCE,
    )
    assert (done.returncode, done.stderr) == (0, "")
    story = [
        "Dashboard: http://127.0.0.1:",
        "The model is fine",
        "far larger molecules",
        "WARN ",
        "~ Estimated for all cases",
        "late labels",
        "PAGE  accuracy",
        "stream-topk why",
        ">19,osaka",
        "macrolide  peptide",
        "Sampled misses",
        "routes the larger molecules",
        "RESOLVED  accuracy",
    ]
    assert re.search(".*".join(map(re.escape, story)), done.stdout, re.DOTALL), done.stdout
    assert done.stdout.rindex("The model is fine") > done.stdout.rindex("RESOLVED")
    assert "\x1b" not in done.stdout
    assert not list(tmp_path.iterdir())


def test_the_first_version_of_the_status_is_still_shown():
    frozen = Path(__file__).parents[1] / "frozen" / "status-1.json"
    console = Console(file=io.StringIO(), width=80)
    console.print(Screen(msgspec.json.decode(frozen.read_bytes(), type=Status)))
    assert "PAGE Overall: Top-1 accuracy is 70.8%" in console.file.getvalue()


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_the_demo_stops_when_interrupted(tmp_path):
    command, environment = [*COMMAND, "demo", "--keep"], os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        try:
            assert any(b"Minute 0" in line for line in process.stdout)
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == 130
        finally:
            process.kill()
    assert not list(tmp_path.iterdir())


def test_the_screen_marks_estimates_and_mutes_and_still_fits():
    frozen = Path(__file__).parents[1] / "frozen" / "status-1.json"
    status = msgspec.json.decode(frozen.read_bytes(), type=Status)
    estimate = {"estimated": True, "estimate": 0.712, "estimate_low": 0.58, "estimate_high": 0.83}
    status.rows = [row | estimate | {"by": "a", "stratum": "long " * 20} for row in status.rows]
    status.mutes = [Mute(id="m1", since=status.time, until=status.time + 7200, stream="a\x1b")]
    console = Console(file=io.StringIO(), width=80)
    console.print(Screen(status), crop=False)
    text = console.file.getvalue()
    assert "~71% (58 to 83)" in text
    assert "Notifications for a\\x1b are held back" in text
    assert max(map(len, text.splitlines())) <= 80
