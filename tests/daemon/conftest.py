import pytest
import zmq

from tests.daemons import PATIENCE


@pytest.fixture
def connect():
    """Makes ZeroMQ sockets that are closed after the test."""
    context, sockets = zmq.Context(), []

    def make(kind, address=None, **options):
        sockets.append(socket := context.socket(kind))
        socket.linger, socket.rcvtimeo = 0, PATIENCE * 1000
        for name, value in options.items():
            setattr(socket, name, value)
        if address is not None:
            socket.connect(address)
        return socket

    yield make
    context.destroy()
