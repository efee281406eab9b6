"""A daemon comes back under the same name at a new address, and the old one swallows packets."""

import sys
import time
from pathlib import Path

from stream_topk import Producer
from tests.daemons import Embedded, overall
from tests.namespaces import run, run_apart

OLD, NEW = "192.0.2.1", "192.0.2.2"


def test_a_producer_finds_a_moved_daemon_within_15_seconds(tmp_path):
    """Both producers flush with that timeout, where the system alone would wait for minutes."""
    assert run_apart(__file__, tmp_path) == "[2, 2]\n"


def move(folder):
    hosts = folder / "hosts"
    hosts.write_text(f"{OLD} topk\n")
    run(f"mount --bind {hosts} /etc/hosts")
    run("ip link set lo up")
    # What is sent into this pair of interfaces is dropped without a word, as by a lost node.
    run("ip link add void type veth peer name void-end")
    run("ip link set void up")
    run("ip link set void-end up")
    run("ip address add 192.0.2.100/24 dev void")
    for address in (OLD, NEW):
        run(f"ip address add {address}/32 dev lo")
    daemon = Embedded(folder, listen=f"tcp://{OLD}:5750", insecure=True).start()
    connected = Producer("tcp://topk:5750", stream="connected", timeout=15)
    connected.send(ranks=[1])
    connected.flush()

    run(f"ip address del {OLD}/32 dev lo")
    run(f"ip neighbour replace {OLD} lladdr 02:00:00:00:00:01 dev void")
    daemon.stop()
    connecting = Producer("tcp://topk:5750", stream="connecting", timeout=15)
    time.sleep(0.2)  # So that it has looked the name up.
    with Embedded(folder, listen=f"tcp://{NEW}:5750", insecure=True) as daemon:
        hosts.write_text(f"{NEW} topk\n")
        connected.send(ranks=[1])
        connecting.send(ranks=[1, 1])
        connected.close()
        connecting.close()
    print([overall(daemon.snapshot(), stream)["n"][0] for stream in ("connected", "connecting")])


if __name__ == "__main__":
    move(Path(sys.argv[1]))
