"""Who may talk to the daemon: anyone on this machine, or the holders of its keys."""

import base64
import binascii
import hmac
import ipaddress
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import zmq.auth
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from stream_topk.errors import InputError
from stream_topk.settings.daemon import Config

SERVER_KEY, CLIENTS, TOKEN = "server.key_secret", "clients", "token"
SHORTEST_TOKEN = 16
PROBES = ("/healthz", "/readyz")


class Keys(NamedTuple):
    """The daemon's secret key, the public keys that it admits, and its HTTP token."""

    secret: bytes
    clients: frozenset[bytes]
    token: bytes


def load_keys(folder: Path) -> Keys:
    """Read a folder from `stream-topk keygen`. With no client listed, none is admitted."""
    try:
        secret = zmq.auth.load_certificate(folder / SERVER_KEY)[1]
        clients = zmq.auth.load_certificates(folder / CLIENTS)
        token = (folder / TOKEN).read_bytes().strip()
    except (OSError, ValueError) as error:
        raise InputError(f"{error}; make the folder with stream-topk keygen", "keys") from None
    if secret is None or len(secret) != 40:
        raise InputError(f"{folder / SERVER_KEY} holds no secret key", "keys")
    if len(token) < SHORTEST_TOKEN:
        raise InputError(f"{folder / TOKEN} needs {SHORTEST_TOKEN} characters or more", "keys")
    return Keys(secret, frozenset(clients), token)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_exposure(config: Config, setting: str, host: str) -> None:
    if not (is_loopback(host) or config.keys or config.insecure):
        raise InputError(
            f"{host!r} is reachable from other machines. Run `stream-topk keygen DIR` and add"
            " --keys DIR, or add --insecure to let anyone in",
            setting,
        )


def guard(current_keys: Callable[[], Keys | None], loopback: bool) -> Middleware:
    """The checks on every HTTP request."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        # A foreign name that resolves to loopback would let its pages read ours (DNS rebinding).
        if loopback and not is_loopback(_without_port(request.headers.get(hdrs.HOST, "localhost"))):
            raise web.HTTPForbidden(text="this daemon answers only to localhost or 127.0.0.1\n")
        keys = current_keys()
        needs_token = keys is not None and request.path not in PROBES
        if keys and needs_token and not hmac.compare_digest(_offered(request), keys.token):
            challenge = {hdrs.WWW_AUTHENTICATE: 'Basic realm="stream-topk"'}
            text = "give the token, as a Bearer token or as the password\n"
            raise web.HTTPUnauthorized(headers=challenge, text=text)
        if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            _check_not_cross_site(request)
        response = await handler(request)
        response.headers.setdefault("X-Content-Type-Options", "nosniff")
        return response

    return check


def _check_not_cross_site(request: web.Request) -> None:
    # The browser's own word holds behind a proxy too, where Host may have been rewritten.
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get(hdrs.ORIGIN)
    if site is not None:
        foreign = site not in ("same-origin", "none")
    else:
        foreign = origin is not None and origin.partition("://")[2] != request.host
    if foreign:
        raise web.HTTPForbidden(text="another site's page may not change anything here\n")
    # A browser sends this type across sites only after a preflight, which is never granted.
    if request.content_type != "application/json":
        raise web.HTTPUnsupportedMediaType(text="send Content-Type: application/json\n")


def _without_port(host: str) -> str:
    name, colon, port = host.rpartition(":")
    return name if colon and port.isdigit() else host


def _offered(request: web.Request) -> bytes:
    header = request.headers.get(hdrs.AUTHORIZATION, "").encode(errors="replace")
    scheme, _, credentials = header.partition(b" ")
    if scheme.lower() != b"basic":
        return credentials.strip() if scheme.lower() == b"bearer" else b""
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except binascii.Error:
        return b""
