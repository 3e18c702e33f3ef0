"""A web server that counts its requests, and goes wrong when it is told to."""

import socket
import struct
import threading

from benchmarks.server import Handler, Server

TROUBLES = "500", "429", "stall", "stalled body", "trickle", "cut", "reset", "short range", "other range", "no length"


class _Troubled(Handler):
    def do_GET(self):
        server = self.server
        with server.lock:
            server.requests.append(self.path)
            server.at_once += 1
            server.most_at_once = max(server.most_at_once, server.at_once)
            self.trouble = server.trouble(self.path)
        try:
            if not server.admits(self):
                self.send_error(403)
            elif self.trouble in ("500", "429"):
                self.send_error(int(self.trouble))
            elif self.trouble == "stall":
                server.stopping.wait(60)
            elif self.trouble == "reset":
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.close_connection = True
            else:
                if self.trouble == "no ranges":
                    del self.headers["Range"]
                super().do_GET()
        finally:
            with server.lock:
                server.at_once -= 1

    def answer(self, code, headers, file, start, stop):
        self.server.sent.append(stop - start)
        if self.trouble in (None, "no ranges"):
            super().answer(code, headers, file, start, stop)
            return
        self.close_connection, length = True, stop - start
        if self.trouble == "no length":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + file.read(length // 2))
        elif self.trouble == "short range":
            super().answer(code, headers, file, start, stop - 1)
        elif self.trouble == "other range":
            headers["Content-Range"] = f"bytes {start + 1}-{stop}/{1 << 30 - 1}"
            super().answer(code, headers, file, 0, length)
        else:
            super().answer(code, {**headers, "Content-Length": str(length)}, file, start, start + length // 2)
            while self.trouble != "cut" and not self.server.stopping.wait(0.03):
                self.wfile.write(b"x" * (self.trouble == "trickle" and length > 1000))


class TroubledServer(Server):
    """``trouble(path)`` names what goes wrong with a request, if anything, and ``admits(request)`` checks its keys."""

    def __init__(self, root):
        self.root = root
        self.requests, self.sent = [], []
        self.at_once = self.most_at_once = 0
        self.trouble = lambda path: None
        self.admits = lambda request: True
        self.lock, self.stopping = threading.Lock(), threading.Event()
        super().__init__(root, handler=_Troubled)

    def stop(self):
        self.stopping.set()
        self.shutdown()
