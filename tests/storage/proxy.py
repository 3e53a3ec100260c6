"""A loopback TCP proxy in front of the tests' Postgres, which injects failures."""

import select
import socket
import threading
from contextlib import suppress

COMMIT = b"COMMIT\0"


class FaultInjectionProxy:
    """`choose_failure(sent)` gets the client's bytes since its last commit, and may return:

    - "request": disconnect before the newest bytes reach the server.
    - "response": disconnect after the server has processed them.
    - "stall": forward nothing after them until `resume_event` is set.
    """

    def __init__(self, postgres, url, choose_failure):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._server, self._choose_failure = ("127.0.0.1", postgres.port), choose_failure
        self.url = url.replace(f":{postgres.port}/", f":{self._listener.getsockname()[1]}/")
        self.failures, self.resume_event = [], threading.Event()
        self._accept_thread = threading.Thread(target=self._accept_connections, daemon=True)
        self._accept_thread.start()

    def close(self):
        self.resume_event.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._accept_thread.join()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(
                    target=self._stream_connection, args=(client,), daemon=True
                ).start()

    def _stream_connection(self, client):
        with suppress(OSError), client, socket.create_connection(self._server) as server:
            for connection in (client, server):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sent = b""
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                if source is server:
                    client.sendall(data)
                    continue
                sent += data
                if failure := self._choose_failure(sent):
                    self.failures.append(failure)
                if failure == "request":
                    return
                server.sendall(data)
                if failure == "response":
                    server.recv(1 << 20)
                    return
                if failure == "stall":
                    self.resume_event.wait()
                if sent.endswith(COMMIT):
                    sent = b""
