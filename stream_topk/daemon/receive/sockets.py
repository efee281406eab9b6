"""The daemon's ZeroMQ sockets, each opened under the rules of access."""

import socket as system
from pathlib import Path

import zmq
import zmq.asyncio
from zmq.auth.asyncio import AsyncioAuthenticator

from stream_topk.daemon.access import Keys, check_exposure
from stream_topk.errors import InputError
from stream_topk.settings.daemon import Config
from stream_topk.wire.messages import MAX_BODY_BYTES, MAX_PLAIN_BYTES

QUEUED_MESSAGES = 8
QUEUED_PUBLICATIONS = 16
QUEUED_PLAIN_MESSAGES = 32
"""Per connection. ZeroMQ's own default would let one peer fill gigabytes."""

_DOMAIN = "stream-topk"
_PARTING_MILLISECONDS = 200


class Sockets:
    def __init__(self, config: Config, keys: Keys | None) -> None:
        self.addresses: dict[str, str] = {}
        self.denied = 0
        self._config, self._keys = config, keys
        self._context = zmq.asyncio.Context()
        self._opened: list[zmq.asyncio.Socket] = []
        self._authenticator = None
        if keys is not None:
            self._authenticator = AsyncioAuthenticator(self._context)
            self._authenticator.configure_curve_callback(_DOMAIN, self)
            self._authenticator.start()

    def callback(self, domain: str, key: bytes) -> bool:
        """Asked by the authenticator whether a client's key is on the allow-list."""
        allowed = self._keys is not None and key in self._keys.clients
        self.denied += not allowed
        return allowed

    def listen(self, setting: str, kind: int, *addresses: str) -> zmq.asyncio.Socket:
        """A socket bound to these addresses. `setting` names it in errors and in `addresses`."""
        socket = self._open(kind)
        if self._keys is not None:
            socket.curve_server, socket.curve_secretkey = True, self._keys.secret
            # Without this, any key would be admitted whenever the authenticator is not running.
            socket.zap_domain, socket.zap_enforce_domain = _DOMAIN.encode(), 1
        for address in addresses:
            self._bind(socket, setting, address)
        return socket

    def subscribe(self, *addresses: str) -> zmq.asyncio.Socket:
        """A SUB socket connected to these publishers."""
        socket = self._open(zmq.SUB)
        socket.subscribe(b"")
        for address in addresses:
            socket.ipv6 = "[" in address
            try:
                socket.connect(address)
            except zmq.ZMQError:
                raise _not_an_address(address, "subscribe") from None
            self.addresses.setdefault("subscribe", address)
        return socket

    def close(self) -> None:
        if self._authenticator is not None:
            self._authenticator.stop()
        for socket in self._opened:
            socket.close(_PARTING_MILLISECONDS)
        self._context.term()

    def _open(self, kind: int) -> zmq.asyncio.Socket:
        socket = self._context.socket(kind)
        self._opened.append(socket)
        numbered = kind == zmq.ROUTER
        socket.rcvhwm = QUEUED_MESSAGES if numbered else QUEUED_PLAIN_MESSAGES
        # Past this ZeroMQ cuts the connection unseen, so our own limit is lower and says why.
        socket.maxmsgsize = 2 * (MAX_BODY_BYTES if numbered else MAX_PLAIN_BYTES)
        if kind == zmq.PUB:
            socket.sndhwm = QUEUED_PUBLICATIONS
        socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 60
        return socket

    def _bind(self, socket: zmq.asyncio.Socket, setting: str, address: str) -> None:
        transport, _, place = address.partition("://")
        host, _, port = place.rpartition(":")
        if transport == "ipc" and place:
            _check_vacant(place, setting)
        elif transport == "tcp" and host and (port == "*" or is_port(port)):
            check_exposure(self._config, setting, host)
            socket.ipv6 = "[" in host
            # ZeroMQ binds to numbers and interfaces, never to names.
            address = f"tcp://127.0.0.1:{port}" if host == "localhost" else address
        else:
            raise _not_an_address(address, setting)
        try:
            socket.bind(address)
        except zmq.ZMQError as error:
            problem = f"cannot listen on {address}: {error.strerror}"
            raise OSError(f"{problem}; choose another with --{setting}") from None
        self.addresses.setdefault(setting, socket.get_string(zmq.LAST_ENDPOINT))


def is_port(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 5 and int(text) < 65536


def _check_vacant(place: str, setting: str) -> None:
    """ZeroMQ would delete whatever is at an ipc path, be it a file or another daemon's socket."""
    path = Path(place)
    if path.is_socket():
        with system.socket(system.AF_UNIX) as probe:
            if probe.connect_ex(place) == 0:
                raise OSError(f"cannot listen on ipc://{place}: another process is listening there")
    elif path.exists():
        raise InputError(f"{place} exists and is not a socket; choose another path", setting)


def _not_an_address(address: str, setting: str) -> InputError:
    problem = f"{address!r} is not an address such as tcp://127.0.0.1:5750 or ipc:///run/topk.sock"
    return InputError(problem, setting)
