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
    text = _certificate(public=public, secret=secret)
    server_is_new = _create(folder / SERVER_KEY, text, "the daemon's key")
    _create(folder / TOKEN, secrets.token_urlsafe(32) + "\n", "the HTTP token")
    server = zmq.auth.load_certificate(folder / SERVER_KEY)[0]
    listed = [path.stem for path in (folder / CLIENTS).glob("*.key")]
    for name in dict.fromkeys([*names, *sorted(listed)]):
        own, admitted = folder / f"{name}.key_secret", folder / CLIENTS / f"{name}.key"
        if own.exists():
            _keep(own, admitted, server)
        elif not admitted.exists() or (server_is_new and name in names):
            _make(own, admitted, server)
        elif server_is_new:
            print(
                f"stale {admitted}: its producer is locked out, as it knows only the old daemon's"
            )
            print(f"      key. Delete this file, and run keygen --client {name}")
        else:
            print(f"kept  {admitted}: its secret was moved away; delete this to get a new one")


def _make(own: Path, admitted: Path, server: bytes) -> None:
    import zmq

    public, secret = zmq.curve_keypair()
    _create(own, _certificate(public=public, secret=secret, server=server), "for Producer(key=...)")
    admitted.write_text(_certificate(public=public))
    print(f"made  {admitted}: to revoke, delete it and send the daemon SIGHUP")


def _keep(own: Path, admitted: Path, server: bytes) -> None:
    from stream_topk.client.keys import load_key

    key = load_key(own)
    assert key is not None
    if key.server == server:
        print(f"kept  {own}: for Producer(key=...)")
    else:
        draft = own.with_name(f".{own.name}.draft")
        draft.unlink(missing_ok=True)
        _write_secret(draft, _certificate(**key._replace(server=server)._asdict()))
        draft.replace(own)
        print(
            f"fixed {own}: it names the new daemon's key. Its copies no longer work; copy it again"
        )
    if not admitted.exists():
        print(f"      It is revoked, since {admitted} is gone. Delete it too to get a new one")


def _certificate(**keys: bytes) -> str:
    """The text form (ZPL) that CZMQ and pyzmq read."""
    lines = [f'    {name}-key = "{key.decode()}"\n' for name, key in keys.items()]
    return "".join(["metadata\n", "curve\n", *lines])


def _create(path: Path, text: str, purpose: str) -> bool:
    try:
        _write_secret(path, text)
    except FileExistsError:
        print(f"kept  {path}: {purpose}")
        return False
    print(f"made  {path}: {purpose}")
    return True


def _write_secret(path: Path, text: str) -> None:
    """Make a file that no other user can read, even for a moment."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(text)
