"""A web server for a folder, on loopback, that answers as an object store does: with ranges, ETags and a delay.

``python -m benchmarks.server FOLDER SECONDS`` prints its URL, and serves until its input is closed.
"""

import contextlib
import http.server
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO


class Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Server"

    def __init__(self, request: Any, address: Any, server: "Server") -> None:
        super().__init__(request, address, server, directory=server.folder)

    def log_message(self, *_: Any) -> None:
        pass

    def do_GET(self) -> None:
        time.sleep(self.server.delay)
        if not os.path.isfile(path := self.translate_path(self.path)):
            getattr(super(), f"do_{self.command}")()  # a folder's index, or 404
            return
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            start, stop, headers = 0, status.st_size, {"ETag": f'"{status.st_mtime_ns:x}-{status.st_ino:x}"'}
            if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
                self.answer(200, headers, file, start, stop)
            elif (start := int(span[1])) >= stop:
                self.answer(416, {"Content-Range": f"bytes */{stop}"}, file, 0, 0)
            else:
                stop = min(int(span[2] or stop) + 1, stop)
                headers["Content-Range"] = f"bytes {start}-{stop - 1}/{status.st_size}"
                self.answer(206, headers, file, start, stop)

    def do_HEAD(self) -> None:
        self.do_GET()

    def answer(self, code: int, headers: dict[str, str], file: BinaryIO, start: int, stop: int) -> None:
        self.send_response_only(code)
        for name, value in {"Content-Length": str(stop - start), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if stop > start and self.command == "GET":
            self.connection.sendfile(file, start, stop - start)


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, folder: Any, delay: float = 0, handler: type[Handler] = Handler) -> None:
        """It serves at ``url`` until ``shutdown``."""
        super().__init__(("127.0.0.1", 0), handler)
        self.folder = str(folder)
        self.delay = delay
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a client may hang up on what it no longer needs
            super().handle_error(request, client_address)


@contextlib.contextmanager
def serving(folder: Path, delay: float) -> Iterator[str]:
    """The URL of a server in a process of its own, which so takes none of this one's GIL."""
    command = [sys.executable, "-P", __file__, str(folder), str(delay)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()


if __name__ == "__main__":
    print(Server(sys.argv[1], float(sys.argv[2])).url, flush=True)
    sys.stdin.read()
