import base64
import re
import shutil
import socket
import stat

import pytest
import zmq

from stream_topk import Config, DeliveryError, InputError, Producer
from stream_topk.cli.keygen import keygen
from stream_topk.client.keys import load_key
from stream_topk.daemon.access import check_exposure, load_keys
from tests.daemons import PATIENCE, Embedded, fetch, wait_until


@pytest.mark.parametrize("host", ["0.0.0.0", "*", "[::]", "eth0", "192.0.2.1", "localhost.test"])
def test_only_loopback_is_allowed_without_keys_or_a_waiver(host, tmp_path):
    with pytest.raises(InputError, match="keygen"):
        check_exposure(Config(), "listen", host)
    check_exposure(Config(insecure=True), "listen", host)
    check_exposure(Config(keys=tmp_path), "listen", host)


@pytest.mark.parametrize(
    "setting", [{"listen": "tcp://*:0"}, {"pull": "tcp://0.0.0.0:0"}, {"http": "0.0.0.0:0"}]
)
def test_every_listener_is_held_to_that(setting, tmp_path):
    with pytest.raises(InputError, match="--insecure") as refusal:
        Embedded(tmp_path, **setting).start()
    assert refusal.value.argument in setting


def test_keys_admit_listed_producers_and_the_token_admits_http(tmp_path, connect):
    keys = tmp_path / "keys"
    keygen(keys, client=("listed", "revoked"))
    before = (keys / "listed.key_secret").read_bytes()
    keygen(keys, client=("listed",))
    assert (keys / "listed.key_secret").read_bytes() == before
    secrets = [keys / "token", *keys.glob("*.key_secret")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in secrets] == [0o600] * 4
    (keys / "clients" / "revoked.key").unlink()

    with Embedded(tmp_path, keys=keys) as daemon:
        for key in (None, keys / "revoked.key_secret"):
            producer = Producer(daemon.address, key=key, timeout=0.3)
            with pytest.raises(DeliveryError, match="key"), producer:
                producer.send(ranks=[1])
        connect(zmq.PUSH, daemon.pull).send(b'{"ranks": [1]}')
        with Producer(daemon.address, key=keys / "listed.key_secret", timeout=PATIENCE) as producer:
            producer.send(ranks=[2])
        public, secret, server = load_key(keys / "listed.key_secret")
        curve = {"curve_publickey": public, "curve_secretkey": secret, "curve_serverkey": server}
        connect(zmq.PUSH, daemon.pull, **curve).send(b'{"ranks": [2]}')
        assert daemon.wait_for_cases(2)["hits"][0] == 0
        wait_until(lambda: daemon.counters()["denied_connections"])

        token = (keys / "token").read_text().strip()
        basic = "Basic " + base64.b64encode(f"anyone:{token}".encode()).decode()
        answers = {"": 401, "Bearer wrong": 401, "Basic é": 401, f"Bearer {token}": 200, basic: 200}
        for path in ("/api/v1/snapshot", "/api/v1/refused", "/"):
            for offered, status in answers.items():
                assert fetch(daemon.url + path, headers={"Authorization": offered})[0] == status
        assert fetch(daemon.url + "/readyz")[0] == 200


def test_missing_keys_stop_the_start(tmp_path):
    with pytest.raises(InputError, match="keygen"):
        Embedded(tmp_path, keys=tmp_path / "nowhere").start()


def test_other_sites_can_neither_read_nor_change_anything(tmp_path):
    with Embedded(tmp_path) as daemon:
        url, as_json = daemon.url + "/api/v1/snapshot", {"Content-Type": "application/json"}
        hosts = {"localhost:1": 200, "[::1]:1": 200, "evil.test": 403, "127.0.0.1.evil.test": 403}
        assert {host: fetch(url, headers={"Host": host})[0] for host in hosts} == hosts
        assert fetch(url, b"{}", {"Content-Type": "text/plain"})[0] == 415
        assert fetch(url, b"{}", as_json | {"Origin": "http://evil.test"})[0] == 403
        assert fetch(url, b"{}", as_json | {"Origin": daemon.url})[0] == 405
        proxied = as_json | {"Origin": "https://dashboard.test"}
        for site, status in {"same-origin": 405, "same-site": 403, "cross-site": 403}.items():
            assert fetch(url, b"{}", proxied | {"Sec-Fetch-Site": site})[0] == status


def test_a_taken_address_is_named_and_left_as_it_is(tmp_path):
    (file := tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="not a socket"):
        Embedded(tmp_path, listen=f"ipc://{file}").start()
    assert file.read_text() == "mine"
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(tmp_path / "s"))
        other.listen()
        with pytest.raises(OSError, match="another process"):
            Embedded(tmp_path, listen=f"ipc://{tmp_path}/s").start()
    with socket.create_server(("127.0.0.1", 0)) as other:
        place = f"127.0.0.1:{other.getsockname()[1]}"
        for setting, address in {"listen": f"tcp://{place}", "http": place}.items():
            with pytest.raises(OSError, match=f"{place}.*--{setting}"):
                Embedded(tmp_path, **{setting: address}).start()


def test_after_a_new_daemon_key_the_clients_work_or_are_told_not_to(tmp_path, capsys, caplog):
    keys = tmp_path / "keys"
    keygen(keys, client=("here", "away"))
    old_copy = shutil.copy(keys / "here.key_secret", tmp_path)
    (keys / "away.key_secret").unlink()
    admitted = load_keys(keys).clients
    keygen(keys, client=("away",))
    assert load_keys(keys).clients == admitted
    (keys / "server.key_secret").unlink()
    capsys.readouterr()
    keygen(keys, client=("here",))
    said = capsys.readouterr().out
    assert re.search(r"fixed .*here.key_secret.*copy it again", said)
    assert re.search(r"stale .*away.key.*locked out", said)
    assert stat.S_IMODE((keys / "here.key_secret").stat().st_mode) == 0o600
    with Embedded(tmp_path, keys=keys) as daemon:
        with Producer(daemon.address, key=keys / "here.key_secret", timeout=PATIENCE) as producer:
            producer.send(ranks=[1])
        with Producer(daemon.address, key=old_copy):
            wait_until(lambda: "made for another daemon's key" in caplog.text)
