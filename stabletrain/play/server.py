"""`stabletrain play`: a page on loopback that drives a `Walk`."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from stabletrain.play.models import open_side_by_side
from stabletrain.play.starts import Starts
from stabletrain.play.walk import Walk
from stabletrain.utils.errors import UserError, summary
from stabletrain.utils.terminal import doing, say

LOOPBACK = ("127.0.0.1", "localhost", "::1")
MAX_BODY = 4096
COMMANDS = ("look", "mark", "back", "restart", "save", "retrace", "pulse")
POLICY = "default-src 'none'; img-src data:; script-src 'self'; style-src 'self'; connect-src 'self'"
PAGE = Path(__file__).with_name("page")
KINDS = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
FILES = {f"/{path.name}": path for path in PAGE.iterdir() if path.suffix in KINDS} | {"/": PAGE / "index.html"}


class Server(ThreadingHTTPServer):
    def __init__(self, walk: Walk, port: int) -> None:
        self.walk, self.worker = walk, ThreadPoolExecutor(1)  # one command at a time, and on one thread's kernels
        super().__init__((LOOPBACK[0], port), _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: Any) -> None:
        pass

    def _send(self, status: int, body: bytes, kind: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", f"{POLICY}; frame-ancestors 'none'")
        self.send_header("Cache-Control", "no-store")
        with suppress(ConnectionError):  # the page was closed meanwhile
            self.end_headers()
            self.wfile.write(body)

    def _refuse(self, status: int, message: str) -> None:
        self.close_connection = True  # the body may be unread
        self._send(status, json.dumps({"error": message}).encode())

    def _is_ours(self) -> bool:
        """The port is free, since a tunnel's may differ. The name is not: another one may be rebound to loopback."""
        host = self.headers.get("Host", "")
        with suppress(ValueError):
            if urlsplit(f"//{host}").hostname in LOOPBACK and self.headers.get("Origin") in (None, f"http://{host}"):
                return True
        self._refuse(403, "Only this page, opened at localhost, may drive the models.")
        return False

    def do_GET(self) -> None:
        if self._is_ours():
            if (file := FILES.get(self.path)) is None:
                return self._refuse(404, "There is only one page.")
            self._send(200, file.read_bytes(), KINDS[file.suffix])

    def do_POST(self) -> None:
        if not self._is_ours():
            return
        length, command, walk = self.headers.get("Content-Length", ""), self.path[1:], self.server.walk
        if self.headers.get_content_type() != "application/json" or not length.isdecimal() or int(length) > MAX_BODY:
            return self._refuse(400, f"Send at most {MAX_BODY} bytes of JSON.")
        try:
            held = json.loads(self.rfile.read(int(length)))
        except (ValueError, RecursionError):
            held = None
        if not isinstance(held, list) or not all(isinstance(key, str) for key in held):
            return self._refuse(400, "Send a list of the keys that are held.")
        if command not in (*COMMANDS, "step"):
            return self._refuse(404, "There is no such command.")
        work = self.server.worker.submit(getattr(walk, command), *([held] if command == "step" else []))
        try:
            self._send(200, json.dumps(work.result()).encode())
        except (UserError, OSError) as error:
            self._refuse(409, str(error))


def open_walk(references: list[str], overrides: dict[str, Any], stack: ExitStack) -> Walk:
    """The starts come from a model's own data, and a run's is preferred to a recording for the bundled model."""
    models, config = open_side_by_side(references, overrides, stack)
    starts = Starts(config.data, next(iter(models.values())))
    out = Path(config.out or "").expanduser()
    return Walk(models, starts, out, config.eval.seed, upsample=config.eval.resolution != "dynamics")


def play(references: list[str], overrides: dict[str, Any], port: int) -> None:
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        walk = open_walk(references, overrides, stack)
        try:
            server = stack.enter_context(Server(walk, port))
        except OSError as error:
            raise UserError(f"--port: {port} cannot be used: {summary(error)}. Choose another.") from error
        port = server.server_address[1]
        say(f"Open http://localhost:{port}/ and stop with Ctrl-C. From elsewhere: ssh -L {port}:localhost:{port} HOST")
        with doing(None):
            server.serve_forever()
