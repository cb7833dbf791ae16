"""Just enough of a web framework."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Callable
from urllib.parse import unquote

Response = tuple[int, object]


@dataclass
class Request:
    """`line` is the method, and then each segment of the path."""

    line: list[str]
    headers: dict[str, str]
    body: str


def serve(address: str, respond: Callable[[Request], Response]) -> None:
    one_at_a_time = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            line = [self.command, *map(unquote, self.path.strip("/").split("/"))]
            headers = {name.lower(): value for name, value in self.headers.items()}
            body = self.rfile.read(int(headers.get("content-length", 0))).decode()
            with one_at_a_time:
                status, value = respond(Request(line, headers, body))
                text = json.dumps(value).encode() + b"\n"
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        do_POST = do_PUT = do_DELETE = do_GET

        def log_message(self, *_: object, **__: object) -> None:
            pass

    host, port = address.rsplit(":", 1)
    ThreadingHTTPServer((host, int(port)), Handler).serve_forever()
