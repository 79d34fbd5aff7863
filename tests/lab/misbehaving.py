"""An HTTP server that misbehaves as real ones do: python misbehaving.py KIND ADDRESS PORT [CERT KEY]

Each request costs 50 us of CPU time, unless the kind says otherwise.
"""

import os
import select
import socket
import ssl
import sys
import time

REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
LAST_REPLY = REPLY.replace(b"OK\r\n", b"OK\r\nConnection: close\r\n")
WORK_S = 50e-6


def work(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


class Plain:
    patience_s = None
    """How long it waits for a request before it calls `idle`."""
    workers = 1

    def __init__(self):
        self.last = time.monotonic()

    def serve(self):
        work(WORK_S)
        return REPLY

    def idle(self):
        pass

    def every(self, seconds):
        if due := time.monotonic() - self.last >= seconds:
            self.last = time.monotonic()
        return due


class Defers(Plain):
    """Puts the work off until it has been idle for 200 us, or 500 requests' worth is waiting."""

    waiting = 0

    def serve(self):
        self.waiting, self.patience_s = self.waiting + 1, 200e-6
        if self.waiting >= 500:
            self.idle()
        return REPLY

    def idle(self):
        work(self.waiting * WORK_S)
        self.waiting, self.patience_s = 0, None


class Batches(Plain):
    """Answers 500 requests, and then waits for the flush that comes every 100 ms."""

    served = 0

    def serve(self):
        self.served += 1
        if self.served >= 500:
            time.sleep(max(0, self.last + 0.1 - time.monotonic()))
        if self.every(0.1):
            self.served = 0
        return super().serve()


class Caches(Plain):
    """Its cache expires every 100 ms, and takes 30 ms to fill."""

    def serve(self):
        if self.every(0.1):
            work(0.03)
        return super().serve()


class CollectsGarbage(Plain):
    """Stops for 20 ms every 100 ms, with requests or without."""

    patience_s = 0.001

    def serve(self):
        self.idle()
        return super().serve()

    def idle(self):
        if self.every(0.1):
            time.sleep(0.02)


class Crowds(Plain):
    """Has more workers than a small machine has CPUs."""

    workers = 4


class Restarts(Plain):
    """Closes a connection with notice every 200 ms, and then takes 40 ms to come back."""

    down = False

    def serve(self):
        if self.down:
            time.sleep(0.04)
        self.down = self.every(0.2)
        work(WORK_S)
        return LAST_REPLY if self.down else REPLY


def run(server, listener, secure):
    pending = {}
    while True:
        ready, _, _ = select.select([listener, *pending], [], [], server.patience_s)
        if not ready:
            server.idle()
        for each in ready:
            try:
                if each is listener:
                    connection = listener.accept()[0]
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    pending[secure(connection)] = b""
                elif not answer(server, each, pending):
                    del pending[each]
                    each.close()
            except BlockingIOError:  # another worker took the connection
                pass


def answer(server, connection, pending):
    """False once the connection is over."""
    try:
        piece = connection.recv(65536)
        *requests, pending[connection] = (pending[connection] + piece).split(b"\r\n\r\n")
        for _ in requests:
            connection.sendall(reply := server.serve())
            if reply is LAST_REPLY:
                return False
    except (ConnectionError, ssl.SSLError):
        return False
    return bool(piece)


def with_tls(cert, key):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    return lambda connection: context.wrap_socket(connection, server_side=True)


if __name__ == "__main__":
    chosen = {kind.__name__: kind for kind in (Plain, *Plain.__subclasses__())}[sys.argv[1]]
    listening = socket.create_server((sys.argv[2], int(sys.argv[3])))
    listening.setblocking(False)
    for _ in range(chosen.workers - 1):
        if os.fork() == 0:
            break
    run(chosen(), listening, with_tls(*sys.argv[4:]) if sys.argv[4:] else lambda connection: connection)
