"""A real Prometheus and Alertmanager, with the shipped configs and rules, watch real daemons."""

import json
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from string import Template
from urllib.parse import urlencode

import numpy as np
import yaml

from stream_topk import Producer
from stream_topk.cli.keygen import keygen
from tests.daemons import PATIENCE, Daemon, Embedded, fetch, unused_address, wait_until
from tests.tools import program
from tests.views.exposition import AWKWARD_NAMES

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = DEPLOY / "prometheus" / "rules.yml"
STREAM = r"""Bob's "ranker" \v7"""


def promtool(*arguments, given=None):
    command = [program("promtool"), *arguments]
    done = subprocess.run(command, input=given, capture_output=True, check=False)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


class Prometheus:
    """The shipped config with our targets and token, scraping faster."""

    def __init__(self, folder, token_file, targets, alertmanager):
        config = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "2s", "evaluation_interval": "500ms"}
        config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = [alertmanager]
        (job,) = config["scrape_configs"]
        job["authorization"]["credentials_file"] = str(token_file)
        job["static_configs"][0]["targets"] = targets
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        shutil.copy(RULES, folder)
        self._log = folder / "prometheus.log"
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]
        command = [program("prometheus"), *flags, "--web.listen-address=127.0.0.1:0"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=folder, stderr=log)

    def ask(self, path, **query):
        log = wait_until(self._log_once_ready)
        address = re.search(r'"Listening on".* address=(\S+)', log)[1]
        status, body = fetch(f"http://{address}/api/v1/{path}?{urlencode(query)}")
        assert status == 200, (query, body)
        return json.loads(body)["data"]

    def query(self, expression):
        """The series of an expression that are numbers. 0/0 is no data to a reader."""
        found = self.ask("query", query=expression)["result"]
        series = [(each["metric"], float(each["value"][1])) for each in found]
        return [(labels, value) for labels, value in series if np.isfinite(value)]

    def answer(self, expression):
        """Wait for data. On a busy machine a scrape can time out, which blanks its series."""
        return wait_until(lambda: self.query(expression), describe=lambda: expression)

    def _log_once_ready(self):
        log = self._log.read_text()
        assert self.process.poll() is None, log
        return log if "ready to receive web requests" in log else None


def alertmanager(stack, folder, receiver):
    """Start one on the shipped config, with its example webhooks sent to ours. Give its address."""
    shipped = (DEPLOY / "alertmanager" / "alertmanager.yml").read_text()
    examples = yaml.safe_load(re.sub(r"(?m)^    # (?=\w+_configs:|  )", "    ", shipped))
    config = yaml.safe_load(shipped)
    for each, example in zip(config["receivers"], examples["receivers"], strict=True):
        url = example["webhook_configs"][0]["url"].replace("https://example.org", receiver)
        each["webhook_configs"] = [{"url": url}]
    config["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    for name, each in [("examples.yml", examples), ("alertmanager.yml", config)]:
        (folder / name).write_text(yaml.safe_dump(each))
    subprocess.run([program("amtool"), "check-config", "examples.yml"], cwd=folder, check=True)
    address = unused_address().removeprefix("tcp://")
    flags = ["--config.file=alertmanager.yml", "--storage.path=alerts", "--cluster.listen-address="]
    command = [program("prometheus-alertmanager", "alertmanager"), *flags]
    process = subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=folder)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return address


def webhook(stack):
    """A receiver's address, and the list of what it was sent at /pager about the models."""
    pages = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/pager" and body["groupLabels"]["alertname"] == "ModelFailing":
                pages.append(body)
            self.send_response(200)
            self.end_headers()

    server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stack.callback(server.shutdown)
    return f"http://127.0.0.1:{server.server_port}", pages


def traffic(random, when, failing):
    labs = random.choice(["basel", "osaka"], 1000)
    scores, labels = random.standard_normal((1000, 10)), random.integers(10, size=1000)
    scores[np.arange(1000), labels] += 3 - failing * (labs == "osaka")
    return {"scores": scores, "labels": labels, "by": {"lab": labs}, "time": when}


def test_the_rules_pass_their_tests():
    tests = Path(__file__).with_name("rules_test.yml")
    promtool("test", "rules", tests)
    shipped = set(re.findall(r"- alert: (\w+)", RULES.read_text()))
    assert shipped == set(re.findall(r"alertname: (\w+)", tests.read_text()))


def test_the_board_has_data_and_a_page_fires_worsens_and_resolves(tmp_path, monkeypatch):
    program("prometheus")
    keygen(keys := tmp_path / "keys")
    token, random = (keys / "token").read_text().strip(), np.random.default_rng(0)
    with ExitStack() as stack:
        daemon = stack.enter_context(Daemon(tmp_path, DEPLOY / "stream-topk.toml", "--keys", keys))
        silent = stack.enter_context(socket.socket())
        silent.bind(("127.0.0.1", 0))
        lost = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("STREAM_TOPK_TOKEN", token)
        aggregator = Embedded(tmp_path / "sum", shards=[daemon.url, lost])
        aggregator.bound = {"http": "127.0.0.1:0"}
        stack.enter_context(aggregator)
        targets = [daemon.bound["http"], aggregator.bound["http"]]
        receiver, pages = webhook(stack)
        manager = alertmanager(stack, tmp_path, receiver)
        server = Prometheus(tmp_path, keys / "token", targets, manager)
        stack.callback(server.process.wait)
        stack.callback(server.process.kill)
        producer = stack.enter_context(
            Producer(
                daemon.address, key=keys / "producer.key_secret", timeout=PATIENCE, stream=STREAM
            )
        )

        start = time.time() - 3000
        for minute in range(40):
            producer.send(**traffic(random, start + 60 * minute, 1.2 * (minute >= 30)))
        names = [*AWKWARD_NAMES, "nul\0byte"]
        producer.send(ranks=[1] * len(names), by={"odd": names}, time=start)
        producer.flush()
        # A rate needs a scrape on either side of some traffic.
        server.answer(f'stream_topk_labelled_cases_total{{by="odd", instance="{targets[0]}"}}')
        producer.send(**traffic(random, start + 60 * 40, 1.2))
        producer.flush()
        snapshot = daemon.wait_for_cases(41_000 + len(names), stream=STREAM)

        assert fetch(f"{daemon.url}/metrics")[0] == 401
        for each in (daemon, aggregator):
            promtool(
                "check", "metrics", given=each.get("/metrics", Authorization=f"Bearer {token}")
            )
        for target in targets:
            check_counts(server, target, snapshot.filter(window="all", stream=STREAM))
        check_board(server, targets[0])
        check_rules(server)
        check_manual(server)
        server.answer(f'stream_topk_shard_up{{shard="{daemon.url}"}} == 1')
        server.answer(f'stream_topk_shard_up{{shard="{lost}"}} == 0')

        def latest():
            ours = [page for page in pages if page["groupLabels"]["instance"] == targets[0]]
            alerts = ours[-1]["alerts"] if ours else []
            assert len({page["groupKey"] for page in ours}) <= 1
            return [each["annotations"]["summary"] for each in alerts if each["status"] == "firing"]

        assert "lab = osaka" in wait_until(latest)[0]
        for minute in range(41, 50):
            producer.send(**traffic(random, start + 60 * minute, 9))
        producer.flush()
        wait_until(lambda: "Worse" in str(latest()), describe=lambda: str(pages))
        incident = next(p for p in pages if p["groupLabels"]["instance"] == targets[0])[
            "groupLabels"
        ]
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        body = json.dumps({"id": incident["incident"]}).encode()
        assert fetch(f"{daemon.url}/api/v1/alerts/resolve", body, headers)[0] == 200
        wait_until(lambda: not latest())


def check_counts(server, target, snapshot):
    expected = {(row["stratum"], row["k"]): row["hits"] for row in snapshot.iter_rows(named=True)}

    def scraped():
        series = server.query(f'stream_topk_hits_total{{instance="{target}"}}')
        return {(labels["stratum"], int(labels["k"])): hits for labels, hits in series}

    wait_until(lambda: scraped() == expected, describe=lambda: f"{scraped()}\n{expected}")


def check_board(server, target):
    """Fill in the variables as Grafana does: the saved choice, or else the first value."""
    board = json.loads((DEPLOY / "grafana" / "board.json").read_text())
    chosen = {"__rate_interval": "10m", "instance": target, "stream": STREAM}

    def filled(query):
        """Grafana leaves a raw value alone, and escapes no double quote in any other."""
        return Template(query.replace(":raw}", "}")).substitute(chosen)

    for variable in board["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        match = {"match[]": filled(selector)}
        values = server.ask(f"label/{label}/values", **match)
        saved = variable.get("current", {}).get("value", values[0])
        assert chosen.setdefault(variable["name"], saved) in values

    sources = [each for panel in board["panels"] for each in panel["targets"]]
    assert len(sources) > 20
    for source in sources + board["annotations"]["list"]:
        server.answer(filled(source["expr"]))


def check_rules(server):
    for name in set(re.findall(r"(?<!:)stream_topk_\w+", RULES.read_text())):
        server.answer(name)
    server.answer('ALERTS{alertname="ModelFailing", alertstate="firing", kind="accuracy"}')
    server.answer('ALERTS{alertname="StreamTopkShardDown"}')


def check_manual(server):
    """The manual's queries parse, and it names every metric of ours that is not the daemon's."""
    manual = (DEPLOY.with_name("docs") / "prometheus.md").read_text()
    for query in re.search(r"```promql\n(.*?)```", manual, re.DOTALL)[1].split("\n\n"):
        server.query(query)
    for name in server.ask("label/__name__/values"):
        if ours := re.fullmatch(r"stream_topk_(?!daemon_)(.*)", name):
            assert f"`{ours[1]}`" in manual
