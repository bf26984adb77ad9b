"""A loopback stand-in for a Slack incoming webhook, which refuses what Slack refuses."""

import json
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "T0AAAAAAA/B0BBBBBBB/s3cr3tw3bh00kp4th"


@dataclass
class Post:
    path: str
    message: dict
    status: int
    time: float


def texts(message):
    """Every text object of a message's blocks."""
    return [t for block in message["blocks"] for t in block.get("elements", [block.get("text")])]


def words(message):
    return "\n".join([message["text"], *(text["text"] for text in texts(message))])


def is_valid(message):
    def fits(text, most):
        return 1 <= len(text["text"].encode("utf-16-le")) // 2 <= most

    rules = {
        "header": lambda block: block["text"]["type"] == "plain_text" and fits(block["text"], 150),
        "section": lambda block: fits(block["text"], 3000),
        "context": lambda block: (
            1 <= len(block["elements"]) <= 10 and all(fits(e, 3000) for e in block["elements"])
        ),
    }
    blocks = message["blocks"]
    return len(blocks) <= 50 and all(rules[block["type"]](block) for block in blocks)


class Webhook:
    """Gives the `answers` (status, body, headers) in turn, and then `usual`."""

    def __init__(self):
        self.answers = []
        self.usual = (200, "ok", {})
        self.posts = []
        self.during = lambda: None
        """Called while a request is waiting for its answer."""
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.webhook = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/services/{SECRET}"

    @property
    def accepted(self):
        return [post.message for post in self.posts if post.status == 200]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        webhook = self.server.webhook
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        webhook.during()
        status, body, headers = webhook.answers.pop(0) if webhook.answers else webhook.usual
        if self.headers["Content-Type"] != "application/json" or not is_valid(message):
            status, body, headers = 400, "invalid_blocks", {}
        webhook.posts.append(Post(self.path, message, status, time.time()))
        if status is None:
            return
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
