"""Charges each message's amount, once. `/` takes one message, and `/batch` takes several."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

charged: set[str] = set()  # In production: a unique key, written in the same transaction as the work.
lock = threading.Lock()


def charge(key: str, amount: str) -> tuple[int, str]:
    if not amount.isdecimal() or int(amount) == 0:
        return 422, "the amount must be a positive number"  # Can never work: a dead letter now.
    if Path("maintenance").exists():
        return 503, "the ledger is closed"  # Not now: it comes again, and spends no attempt.
    with lock:
        if key not in charged:  # A repeat is a success too.
            print(f"charged {amount}", flush=True)
            charged.add(key)
    return 200, ""


def charge_batch(body: str) -> tuple[int, str]:
    failed = []
    for message in json.loads(body):
        # A body that is not UTF-8 comes as data_base64 instead.
        status, error = charge(message["id"], message.get("data", ""))
        if status != 200:
            failed.append({"id": message["id"], "status": status, "error": error})
    return (207, json.dumps({"failed": failed})) if failed else (200, "")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # Keeps connections open.
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
        status, text = charge_batch(body) if self.path == "/batch" else charge(self.headers["Redrive-Id"], body)
        answer = text.encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


class Server(ThreadingHTTPServer):
    request_queue_size = 128  # The default, 5, is below REDRIVE_CONCURRENCY.


if __name__ == "__main__":
    Server(("127.0.0.1", int(os.environ.get("PORT", "8080"))), Handler).serve_forever()
