"""`stream-topk keygen`."""

import os
import re
import secrets
from pathlib import Path

from stream_topk.errors import InputError


def keygen(folder: Path = Path("stream-topk-keys"), /, *, client: tuple[str, ...] = ()) -> None:
    """Make the daemon's key, its HTTP token and a key per producer. Existing files are kept.

    Parameters
    ----------
    folder
        Where they go; give it to `serve --keys`.
    client
        A producer's name; repeatable. One called "producer" is made unless any is named.
    """
    import zmq.auth

    from stream_topk.daemon.access import CLIENTS, SERVER_KEY, TOKEN

    names = client or ("producer",)
    for name in names:
        if not re.fullmatch(r"\w[\w.-]{0,63}", name) or name == "server":
            raise InputError(
                f"{name!r} cannot name a file; use letters, digits, - and _", "--client"
            )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / CLIENTS).mkdir(exist_ok=True)
    public, secret = zmq.curve_keypair()
    _create(folder / SERVER_KEY, _certificate(public=public, secret=secret), "the daemon's key")
    _create(folder / TOKEN, secrets.token_urlsafe(32) + "\n", "the HTTP token")
    server = zmq.auth.load_certificate(folder / SERVER_KEY)[0]
    for name in names:
        public, secret = zmq.curve_keypair()
        text = _certificate(public=public, secret=secret, server=server)
        if _create(folder / f"{name}.key_secret", text, "for Producer(key=...)"):
            listed = folder / CLIENTS / f"{name}.key"
            listed.write_text(_certificate(public=public))
            print(f"made  {listed}: delete it and restart the daemon to revoke")


def _certificate(**keys: bytes) -> str:
    """The text form (ZPL) that CZMQ and pyzmq read."""
    lines = [f'    {name}-key = "{key.decode()}"\n' for name, key in keys.items()]
    return "".join(["metadata\n", "curve\n", *lines])


def _create(path: Path, text: str, purpose: str) -> bool:
    """Write a secret that no other user can read, even for a moment."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        print(f"kept  {path}: {purpose}")
        return False
    with os.fdopen(descriptor, "w") as file:
        file.write(text)
    print(f"made  {path}: {purpose}")
    return True
