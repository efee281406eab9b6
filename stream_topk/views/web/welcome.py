"""The code that an empty dashboard offers: it works as it is, with this daemon's own addresses."""

import json
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from stream_topk.settings.daemon import Config

_EVERY_INTERFACE = re.compile(r"(?<=^tcp://)(0\.0\.0\.0|\[::\]|\*)(?=:)")
_PYTHON = """from stream_topk import Producer

with Producer({arguments}) as producer:
    producer.send([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], [0, 1], by={{"region": "eu"}})"""


class Welcome(NamedTuple):
    """The same first batch, from Python and from the command line."""

    python: str
    command: str


def welcome(config: Config, health: Mapping[str, Any], url: str) -> Welcome | None:
    """For a reader who opened `url`. None until every shard has said where it listens."""
    places = [(shard.get("listen"), shard["url"]) for shard in health["shards"]]
    places = places or [(health["addresses"].get("listen"), url)]
    if not all(address for address, _ in places):
        return None
    addresses = [_reachable(address, beside) for address, beside in places]
    arguments = json.dumps(addresses if config.shards else addresses[0], ensure_ascii=False)
    flags = [word for address in addresses for word in ("--to", address)]
    if config.keys:
        key = str(_producer_key(config.keys))
        arguments += f", key={json.dumps(key, ensure_ascii=False)}"
        flags += ["--key", key]
    command = shlex.join(["stream-topk", "send", "predictions.parquet", *flags])
    return Welcome(_PYTHON.format(arguments=arguments), command)


def _reachable(address: str, url: str) -> str:
    """A daemon that listens on every interface is reached by the name that its page was."""
    host = urlsplit(url).hostname or "localhost"
    return _EVERY_INTERFACE.sub(lambda _: f"[{host}]" if ":" in host else host, address)


def _producer_key(folder: Path) -> Path:
    """The file that `keygen` made for the first producer that is still admitted."""
    admitted = min((path.stem for path in folder.glob("clients/*.key")), default="producer")
    return folder.absolute() / f"{admitted}.key_secret"
