"""A TCP port that leads to one server and then to another, as a name does after a failover."""

import socket
import threading
from contextlib import suppress


class Forwarder:
    """A change of `port` leaves the open connections where they are."""

    def __init__(self, port):
        self.port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for one in self._sockets:
            _shut(one)
            one.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._sockets.append(client := self._listener.accept()[0])
                self._sockets.append(server := socket.create_connection(("127.0.0.1", self.port)))
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=_copy, args=ends, daemon=True).start()


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
    _shut(sink)


def _shut(one):
    with suppress(OSError):
        one.shutdown(socket.SHUT_RDWR)
