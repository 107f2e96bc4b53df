"""A real nats-server, the real sidecar, and the apps to put behind it."""

import asyncio
import json
import os
import shlex
import socket
import subprocess
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nats
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig

TIMEOUT = 60
STREAM, CONSUMER, SUBJECT = "ORDERS", "billing", "orders.new"
# The caller's own settings must not point the sidecar at another server.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("NATS_", "REDRIVE_"))}


def expect(actual: object, expected: object, what: str) -> None:
    if actual != expected:
        raise AssertionError(f"{what}: expected {expected!r}, got {actual!r}")


async def until(what: str, condition: Callable[[], Awaitable[bool]]) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not await condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {TIMEOUT} s until {what}")
        await asyncio.sleep(0.05)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


async def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def process(name: str, command: Sequence[str], folder: Path, **variables: str) -> Iterator[Path]:
    """Runs a command in `folder`, and yields the file of its output. A failure shows its log."""
    output, log = folder / f"{name}.out", folder / f"{name}.log"
    with output.open("w") as stdout, log.open("w") as stderr:
        child = subprocess.Popen(command, cwd=folder, env=ENVIRONMENT | variables, stdout=stdout, stderr=stderr)
    try:
        yield output
    except Exception as error:
        error.add_note(f"--- the end of {name}'s log\n{log.read_text()[-2000:]}")
        raise
    finally:
        child.kill()
        child.wait()


@contextmanager
def app(answer: Callable[[dict[str, str], bytes], int]) -> Iterator[str]:
    """Serves `answer`, which gives the status for a request's headers and body. Yields the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            # Zero drops the connection, as a crash does.
            if status := answer({name.lower(): value for name, value in self.headers.items()}, body):
                self.send_response_only(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@dataclass
class Rig:
    folder: Path
    url: str
    js: JetStreamContext

    def command(self, *arguments: str) -> list[str]:
        scope = ["--nats-url", self.url, "--stream", STREAM, "--consumer", CONSUMER]
        return [os.environ["SIDECAR_BIN"], *arguments, *scope]

    @contextmanager
    def sidecar(self, app_url: str, *flags: str) -> Iterator[None]:
        with process("redrive", self.command("run", "--app", app_url, *flags), self.folder):
            yield

    @contextmanager
    def workers(self, command: Sequence[str], protocol: str) -> Iterator[Path]:
        """Yields the file of the sidecar's log."""
        with process(
            "redrive", self.command("run", "--exec", shlex.join(command), "--protocol", protocol), self.folder
        ):
            yield self.folder / "redrive.log"

    def ask(self, *arguments: str) -> list[dict[str, Any]]:
        command = self.command(*arguments, "--json")
        answer = subprocess.run(command, env=ENVIRONMENT, timeout=TIMEOUT, capture_output=True, text=True)
        expect(answer.returncode, 0, f"the exit code of {arguments}, which said {answer.stderr!r}")
        return [json.loads(line) for line in answer.stdout.splitlines()]

    async def add_consumer(self, max_ack_pending: int = 1000) -> None:
        config = ConsumerConfig(durable_name=CONSUMER, ack_policy=AckPolicy.EXPLICIT, max_ack_pending=max_ack_pending)
        config.ack_wait = 2  # What a killed sidecar held comes back soon.
        await self.js.add_consumer(STREAM, config)

    async def publish(self, *bodies: bytes) -> None:
        for body in bodies:
            await self.js.publish(SUBJECT, body)

    async def drained(self) -> None:
        async def done() -> bool:
            info = await self.js.consumer_info(STREAM, CONSUMER)
            return (info.num_pending, info.num_ack_pending) == (0, 0)

        await until("every message is acknowledged", done)


@asynccontextmanager
async def new_rig() -> AsyncIterator[Rig]:
    """A server of its own, with an empty stream."""
    port = free_port()
    with TemporaryDirectory() as folder:
        command = [os.environ["NATS_SERVER_BIN"], "-js", "-a", "127.0.0.1", "-p", str(port), "-sd", folder]
        with process("nats-server", command, Path(folder)):
            await until("the server listens", lambda: listening(port))
            url = f"nats://127.0.0.1:{port}"
            async with await nats.connect(url) as client:
                js = client.jetstream()
                await js.add_stream(name=STREAM, subjects=[SUBJECT])
                yield Rig(Path(folder), url, js)
