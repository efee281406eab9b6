"""How soon a connection gives up on a peer that has gone, so that its name is looked up again."""

from typing import Any

CONNECT_MILLISECONDS = 3000
SILENT_MILLISECONDS = 7000


def notice_a_lost_peer(socket: Any) -> None:
    """Set a ZeroMQ socket's options. The system's defaults would wait from 2 to 15 minutes."""
    socket.connect_timeout = CONNECT_MILLISECONDS
    socket.tcp_maxrt = socket.handshake_ivl = SILENT_MILLISECONDS
    # ZeroMQ's own heartbeats cut healthy connections under back-pressure; the system's do not.
    socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 4
    socket.tcp_keepalive_intvl, socket.tcp_keepalive_cnt = 1, 3
