"""An HTTP proxy on loopback that counts requests, and can delay or spoil them."""

import http.client
import time
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

from tests.web import LoopbackServer

_REFUSALS = {
    "403": (403, "AccessDenied"),
    "429": (429, "TooManyRequests"),
    "503": (503, "SlowDown"),
    "ExpiredToken": (400, "ExpiredToken"),
}


class Request(NamedTuple):
    method: str
    path: str
    signed: bool
    size: int  # of the reply


class Proxy(LoopbackServer):
    """`fault(method, path)` may give "hang", "lose reply", or one of `_REFUSALS`."""

    def __init__(self, upstream_port, delay=0.0):
        super().__init__(_Handler)
        self.upstream_port, self.delay, self.requests = upstream_port, delay, []
        self.fault = lambda method, path: None
        self.endpoint = self.url

    def handle_error(self, request, client_address):
        pass  # clients that give up are the point


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)

    def finish(self):
        self.upstream.close()
        super().finish()

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self.command, self.path)
        time.sleep(self.server.delay)
        status, headers, data = 503, [], b""
        if fault == "hang":
            self.rfile.read(1)  # until the client gives up
        elif fault in _REFUSALS:
            status, code = _REFUSALS[fault]
            error = f"<Error><Code>{code}</Code><Message>Refused</Message></Error>".encode()
            data = error * (self.command != "HEAD")
            headers = [("Content-Length", len(data))]
        else:
            sent = {name: value for name, value in self.headers.items() if name != "Expect"}
            self.upstream.request(self.command, self.path, body or None, sent)
            reply = self.upstream.getresponse()
            status, headers, data = reply.status, reply.getheaders(), reply.read()
        self.server.requests.append(
            Request(self.command, self.path, "Authorization" in self.headers, len(data))
        )
        if fault in ("hang", "lose reply"):
            self.close_connection = True
            return
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(
                *(("Content-Length", len(data)) if name == "Transfer-Encoding" else (name, value))
            )
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_PUT = do_HEAD = do_DELETE = do_POST = forward

    def log_message(self, *arguments):
        pass
