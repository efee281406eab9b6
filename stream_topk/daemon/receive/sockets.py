"""The daemon's ZeroMQ sockets, each opened under the rules of access."""

import asyncio
import logging
import socket as system
from pathlib import Path

import zmq
import zmq.asyncio
from zmq.auth.asyncio import AsyncioAuthenticator
from zmq.utils.monitor import recv_monitor_message

from stream_topk.daemon.access import Keys, check_exposure
from stream_topk.errors import InputError
from stream_topk.settings.daemon import Config
from stream_topk.throttle import Throttle
from stream_topk.wire.messages import MAX_BODY_BYTES, MAX_PLAIN_BYTES
from stream_topk.wire.tcp import notice_a_lost_peer

QUEUED_MESSAGES = 8
QUEUED_PUBLICATIONS = 16
QUEUED_PLAIN_MESSAGES = 32
"""Per connection. ZeroMQ's own default would let one peer fill gigabytes."""

_DOMAIN = "stream-topk"
_PARTING_MILLISECONDS = 200
_REBINDS, _REBIND_SECONDS = 100, 0.05
_LOGGED_EVERY_SECONDS = 10
_FAILED_HANDSHAKES: dict[int, str] = {
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "its key is not listed in the clients folder",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: (
        "it has no key, or one made for another daemon's key; give it a file from keygen"
    ),
}
log = logging.getLogger("stream_topk.daemon")


class Sockets:
    """Each is opened once, by the name of its setting, and lasts as long as the daemon."""

    def __init__(self, config: Config, keys: Keys | None) -> None:
        self.addresses: dict[str, str] = {}
        self.keys = keys
        self.denied = 0
        self._config = config
        self._context = zmq.asyncio.Context()
        self._opened: dict[str, zmq.asyncio.Socket] = {}
        self._bound: list[tuple[zmq.asyncio.Socket, str]] = []
        self._handshakes: list[zmq.SyncSocket] = []
        self._logging = Throttle(0, shortest=_LOGGED_EVERY_SECONDS)
        self._authenticator = None
        if keys is not None:
            self._authenticator = AsyncioAuthenticator(self._context)
            self._authenticator.configure_curve_callback(_DOMAIN, self)
            self._authenticator.start()

    def callback(self, domain: str, key: bytes) -> bool:
        """Asked by the authenticator whether a client's key is on the allow-list."""
        return self.keys is not None and key in self.keys.clients

    def listen(self, setting: str, kind: int, *addresses: str) -> zmq.asyncio.Socket:
        """A socket bound to these addresses. `setting` names it in errors and in `addresses`."""
        if setting in self._opened:
            return self._opened[setting]
        socket = self._open(setting, kind)
        if self.keys is not None:
            socket.curve_server, socket.curve_secretkey = True, self.keys.secret
            # Without this, any key would be admitted whenever the authenticator is not running.
            socket.zap_domain, socket.zap_enforce_domain = _DOMAIN.encode(), 1
            self._watch_handshakes(setting, socket)
        for address in addresses:
            self._bind(socket, setting, address)
        return socket

    def subscribe(self, *addresses: str) -> zmq.asyncio.Socket:
        """A SUB socket connected to these publishers."""
        if "subscribe" in self._opened:
            return self._opened["subscribe"]
        socket = self._open("subscribe", zmq.SUB)
        socket.subscribe(b"")
        notice_a_lost_peer(socket)
        for address in addresses:
            socket.ipv6 = "[" in address
            try:
                socket.connect(address)
            except zmq.ZMQError:
                raise _not_an_address(address, "subscribe") from None
            self.addresses.setdefault("subscribe", address)
        return socket

    async def use_keys(self, keys: Keys) -> None:
        """A key is checked only on connecting, so revoking one makes everyone connect again."""
        old, self.keys = self.keys, keys
        if old is not None and old.secret == keys.secret and old.clients <= keys.clients:
            return
        for socket, address in self._bound:
            socket.curve_secretkey, socket.ipv6 = keys.secret, "[" in address
            socket.unbind(address)
            # The old listener closes on another thread, and an ipc one then deletes its path.
            for attempts_left in reversed(range(_REBINDS)):
                await asyncio.sleep(_REBIND_SECONDS)
                try:
                    socket.bind(address)
                    break
                except zmq.ZMQError as error:
                    if not attempts_left:
                        raise OSError(f"cannot listen on {address} again: {error}") from None

    def note_failed_handshakes(self) -> None:
        """Count and log them, since the peer is told nothing."""
        for events in self._handshakes:
            while events.poll(0):
                event = recv_monitor_message(events)
                self.denied += 1
                if not self._logging.remaining:
                    self._logging.worked(0)
                    place, cause = event["endpoint"].decode(), _FAILED_HANDSHAKES[event["event"]]
                    log.warning("denied a connection to %s: %s", place, cause)

    def close(self) -> None:
        if self._authenticator is not None:
            self._authenticator.stop()
        for socket in self._opened.values():
            socket.disable_monitor()
            socket.close(_PARTING_MILLISECONDS)
        for events in self._handshakes:
            events.close(0)
        self._context.term()

    def _watch_handshakes(self, setting: str, socket: zmq.asyncio.Socket) -> None:
        socket.monitor(address := f"inproc://handshakes-{setting}", sum(_FAILED_HANDSHAKES))
        events: zmq.SyncSocket = zmq.Socket(self._context, zmq.PAIR)
        events.rcvhwm = 0  # A full queue would block ZeroMQ's own thread.
        events.connect(address)
        self._handshakes.append(events)

    def _open(self, setting: str, kind: int) -> zmq.asyncio.Socket:
        socket = self._opened[setting] = self._context.socket(kind)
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
        self._bound.append((socket, bound := socket.get_string(zmq.LAST_ENDPOINT)))
        self.addresses.setdefault(setting, bound)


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
