"""A proxy on loopback that counts the requests to a server, and spoils those that a test chooses."""

import contextlib
import dataclasses
import http.client
import socket
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULTS = ("reset", "503", "stall", "cut", "lost answer")
OTHER_REGION = "eu-north-1"


@dataclasses.dataclass
class Request:
    method: str
    path: str
    sent: int
    status: int | None = None
    received: int = 0
    headers: dict = dataclasses.field(default_factory=dict, repr=False)


class Proxy(ThreadingHTTPServer):
    """`choose` is given each request, and returns one of `FAULTS`, a status as text, "moved" or `None`.

    All connections share `bytes_per_second`, if that is set.
    """

    request_queue_size = 256

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.requests, self.choose = upstream, [], lambda request: None
        self.has_ended, self.bytes_per_second, self._link = threading.Event(), None, threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.has_ended.set()
        self.shutdown()
        self.server_close()

    def pieces(self, length):
        """The ranges in which a body passes, each when the link has time for it."""
        step = 1 << 16 if self.bytes_per_second else max(length, 1)
        for start in range(0, length, step):
            if self.bytes_per_second:
                with self._link:
                    time.sleep(step / self.bytes_per_second)
            yield range(start, min(start + step, length))

    def received(self):
        return sum(request.received for request in self.requests)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def relay(self):
        length = int(self.headers.get("Content-Length", 0))
        body = bytearray()
        for piece in self.server.pieces(length):
            body += self.rfile.read(len(piece))
            if len(body) < piece.stop:
                return self.reset()
        self.server.requests.append(request := Request(self.command, self.path, length, headers=self.headers))
        fault = self.server.choose(request)
        if fault == "stall":
            self.server.has_ended.wait(10)
        if fault in ("reset", "stall"):
            return self.reset()
        if fault == "moved":
            text = f"<Error><Code>AuthorizationHeaderMalformed</Code><Region>{OTHER_REGION}</Region></Error>".encode()
            return self.answer(400, [("Content-Length", len(text))], text)
        if fault and fault.isdigit():
            # As S3 does for a wrong signature, it quotes the request.
            text = f"<Error><Code>Spoiled</Code><Request>{self.headers}</Request></Error>".encode()
            return self.answer(int(fault), [("Content-Length", len(text))], text * (self.command != "HEAD"))
        # The S3 server would refuse the dummy token of a GCS client.
        if self.headers.get("Authorization", "").startswith("Bearer"):
            del self.headers["Authorization"]
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            body = response.read()
        request.status, request.received = response.status, len(body)
        headers = {name: text for name, text in response.getheaders() if name != "Transfer-Encoding"}
        if fault != "lost answer":
            headers = {"Content-Length": len(body)} | headers
            self.answer(response.status, headers.items(), body[: len(body) // 2] if fault == "cut" else body)
        return self.reset() if fault else None

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = relay

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, text in headers:
            self.send_header(name, text)
        self.end_headers()
        for piece in self.server.pieces(len(body)):
            self.wfile.write(body[piece.start : piece.stop])

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        self.connection.close()

    def log_message(self, *arguments):
        pass
