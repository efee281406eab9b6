"""The one file that lets a producer reach a daemon beyond loopback."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from stream_topk.errors import InputError

KEY_VARIABLE = "STREAM_TOPK_KEY"


class ClientKey(NamedTuple):
    """A producer's CURVE key pair, and the public key of its daemon."""

    public: bytes
    secret: bytes
    server: bytes


def load_key(path: str | os.PathLike[str] | None) -> ClientKey | None:
    """Read a file from `stream-topk keygen`: a certificate that also names the daemon's key."""
    path = path or os.environ.get(KEY_VARIABLE)
    if not path:
        return None
    try:
        text = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}", "key") from None
    keys = dict(re.findall(rb'^\s*(\w+)-key = "?([^"\s]{40})"?\s*$', text, re.MULTILINE))
    try:
        return ClientKey(keys[b"public"], keys[b"secret"], keys[b"server"])
    except KeyError:
        problem = f"{path} is not a producer's .key_secret file from stream-topk keygen"
        raise InputError(problem, "key") from None
