"""A webhook's receiver on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from accounts.models import Installation


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.got.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.status)
        self.send_header("Location", "/moved")
        self.end_headers()

    def log_message(self, *_):
        pass


def allow_private(allowed):
    Installation.objects.update_or_create(pk=1, defaults={"private_webhooks": allowed})


@pytest.fixture
def hook(db):
    allow_private(True)
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.got, server.status, server.url = [], 200, f"http://localhost:{server.server_port}/hook?key=private"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
