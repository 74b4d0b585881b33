"""A proxy on loopback that counts the requests to a server, and spoils those that a test chooses."""

import contextlib
import dataclasses
import http.client
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULTS = ("reset", "503", "stall", "cut", "lost answer")


@dataclasses.dataclass
class Request:
    method: str
    path: str
    sent: int
    status: int | None = None
    received: int = 0


class Proxy(ThreadingHTTPServer):
    """`choose` is given each request, and returns one of `FAULTS`, "403" or `None`."""

    request_queue_size = 256

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.requests, self.choose = upstream, [], lambda request: None
        self.has_ended = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.has_ended.set()
        self.shutdown()
        self.server_close()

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
        body = self.rfile.read(length)
        if len(body) < length:
            return self.reset()
        self.server.requests.append(request := Request(self.command, self.path, length))
        fault = self.server.choose(request)
        if fault == "stall":
            self.server.has_ended.wait(10)
        if fault in ("reset", "stall"):
            return self.reset()
        if fault in ("403", "503"):
            # As S3 does for a wrong signature, it quotes the request.
            text = f"<Error><Code>Spoiled</Code><Request>{self.headers}</Request></Error>".encode()
            return self.answer(int(fault), [("Content-Length", len(text))], text * (self.command != "HEAD"))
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
        self.wfile.write(body)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        self.connection.close()

    def log_message(self, *arguments):
        pass
