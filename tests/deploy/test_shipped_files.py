"""The files in deploy/ agree with the code and with each other, and are closed by default."""

import json
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from stream_topk.cli.app import app
from stream_topk.cli.keygen import keygen
from stream_topk.daemon.access import is_loopback, load_keys
from stream_topk.settings.alerts import Alerting
from stream_topk.settings.daemon import Config, load_config

DEPLOY = Path(__file__).parents[2] / "deploy"
COMMENTED = (DEPLOY / "stream-topk.toml").read_text()
DOCKERFILE = (DEPLOY / "docker" / "Dockerfile").read_text().replace("\\\n", "")
UNIT = (DEPLOY / "systemd" / "stream-topk.service").read_text()
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
STATEFUL_SET = yaml.safe_load((DEPLOY / "kubernetes" / "statefulset.yaml").read_text())
POD = STATEFUL_SET["spec"]["template"]["spec"]


def loaded(tmp_path, text):
    (tmp_path / "config.toml").write_text(text)
    return load_config(tmp_path / "config.toml")


def test_the_commented_config_shows_the_true_defaults(tmp_path):
    assert loaded(tmp_path, COMMENTED) == Config()
    assert loaded(tmp_path, re.sub(r"^#(?=\w)", "", COMMENTED, flags=re.M)) == Config()


def test_the_commented_config_has_every_setting_and_each_example_loads(tmp_path):
    written = tomllib.loads(re.sub(r"^# ?(?=\w+ = )", "", COMMENTED, flags=re.M))
    assert set(written) == set(Config.__struct_fields__)
    assert set(written["alerts"]) == set(Alerting.__struct_fields__)
    for example in re.findall(r"^# (\w+ = .*)", COMMENTED, re.M):
        assert loaded(tmp_path, COMMENTED.replace(f"# {example}", example)) != Config()


@pytest.mark.parametrize(
    "command",
    [
        json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.M)[1]),
        shlex.split(re.search(r"^ExecStart=(.*)", UNIT, re.M)[1])[1:],
        POD["containers"][0]["args"],
    ],
    ids=["image", "systemd", "kubernetes"],
)
def test_a_start_command_parses_and_needs_keys_beyond_loopback(command):
    function, bound, _ = app.parse_args(command, exit_on_error=False)
    flags = bound.kwargs
    assert function.__name__ == "serve"
    assert flags["data"].is_absolute()
    assert "insecure" not in flags
    assert flags.get("keys") or not {"listen", "http"} & flags.keys()


def test_compose_publishes_on_loopback_only_and_has_no_password_of_its_own():
    ports = [port for service in COMPOSE.values() for port in service.get("ports", [])]
    assert ports
    assert all(is_loopback(port.split(":")[0]) for port in ports)
    assert "ports" not in COMPOSE["prometheus"]
    assert all(each["read_only"] and each["cap_drop"] == ["ALL"] for each in COMPOSE.values())
    grafana = COMPOSE["grafana"]["environment"]
    assert re.fullmatch(r"\$\{\w+:\?.*\}", grafana["GF_SECURITY_ADMIN_PASSWORD"])
    assert grafana["GF_ANALYTICS_REPORTING_ENABLED"] == "false"


def test_the_files_that_compose_and_the_image_name_exist():
    mounts = [mount for service in COMPOSE.values() for mount in service["volumes"]]
    named = [DEPLOY / mount.split(":")[0] for mount in mounts if mount.startswith("./")]
    named += [DEPLOY / path for path in re.findall(r"/src/deploy/(\S+)", DOCKERFILE)]
    assert len(named) > 5
    assert [path for path in named if not path.is_file()] == []


def test_the_secret_of_keys_unfolds_into_a_folder_that_the_daemon_reads(tmp_path):
    keygen(made := tmp_path / "made")
    by_name = {path.name: path for path in made.rglob("*")}
    (volume,) = (each for each in POD["volumes"] if each["name"] == "keys")
    for item in volume["secret"]["items"]:
        mounted = tmp_path / "keys" / item["path"]
        mounted.parent.mkdir(parents=True, exist_ok=True)
        mounted.symlink_to(by_name[item["key"]])
    assert load_keys(tmp_path / "keys") == load_keys(made)


def test_the_aggregator_counts_as_its_shards_do_and_lists_each_replica():
    sharded = DEPLOY / "sharded"
    shard, aggregator = (load_config(sharded / f"{role}.toml") for role in ("shard", "aggregator"))
    assert shard.counting() == aggregator.counting()
    overlay = yaml.safe_load((sharded / "shards" / "kustomization.yaml").read_text())
    name = STATEFUL_SET["metadata"]["name"] + overlay["nameSuffix"]
    replicas = range(overlay["replicas"][0]["count"])
    assert aggregator.shards == tuple(f"http://{name}-{n}.{name}:8750" for n in replicas)


@pytest.mark.parametrize(
    ("machine", "has_avx2", "chosen"),
    [
        ("x86_64", True, "x86-64-v3 32"),
        ("x86_64", False, "generic compat"),
        ("arm", False, "generic 32"),
    ],
)
def test_the_image_picks_builds_that_its_processor_can_run(tmp_path, machine, has_avx2, chosen):
    stand_ins = {
        "grep": f"exit {int(not has_avx2)}",
        "uname": f"echo {machine}",
        "cp": "",
        "mkdir": "",
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    show = ["/bin/sh", "-c", "echo $NUMBA_CPU_NAME $POLARS_PREFER_PKG"]
    command = ["/bin/sh", DEPLOY / "docker" / "start.sh", *show]
    assert subprocess.check_output(command, env={"PATH": tmp_path}, text=True).strip() == chosen
    assert "polars[rtcompat]" in DOCKERFILE
