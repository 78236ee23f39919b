"""A static web host on loopback: ranges and ETags, no listings, and a log of its requests."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class LoopbackServer(ThreadingHTTPServer):
    """Serves on a thread, inside a `with`."""

    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class WebHost(LoopbackServer):
    """`answer(path, headers)` may give a status, or a status and headers, in place of the file."""

    def __init__(self, folder):
        super().__init__(_Handler)
        self.folder, self.requests, self.etags = folder, [], True
        self.answer = lambda path, headers: None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, dict(self.headers)))
        answer = self.server.answer(self.path, self.headers)
        file = self.server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        if answer or not file.is_file():
            return self._reply(*(answer if isinstance(answer, tuple) else (answer or 404, {})))
        data = file.read_bytes()
        headers = {"ETag": f'"{file.stat().st_mtime_ns}"'} if self.server.etags else {}
        if not (asked := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))):
            return self._reply(200, headers, data)
        first, last = asked.groups()
        part = data[int(first) : int(last) + 1 if last else None] if first else data[-int(last) :]
        self._reply(206, headers, part)

    do_HEAD = do_GET

    def _reply(self, status, headers, body=b""):
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *arguments):
        pass
