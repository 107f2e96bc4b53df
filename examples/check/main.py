"""Runs each example behind the real sidecar, and checks what the docs say of CloudEvents and of order.

scripts/examples.sh builds the programs, and names them in the environment.
"""

import asyncio
import os
import re
import sys
import traceback
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from pathlib import Path

from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from rig import CONSUMER, STREAM, SUBJECT, Rig, app, expect, free_port, listening, new_rig, process, until

EXAMPLES = Path(__file__).resolve().parent.parent
PYTHON = [sys.executable, str(EXAMPLES / "python/handler.py")]
NODE = ["node", str(EXAMPLES / "node/handler.mjs")]
FASTAPI = [sys.executable, str(EXAMPLES / "python/fastapi_app.py")]
EXPRESS = ["node", os.environ["EXPRESS_APP"]]
JAVA = ["java", str(EXAMPLES / "java/Handler.java")]


async def handler(command: list[str], rig: Rig, *, batch: bool = False) -> None:
    port = free_port()
    url = f"http://127.0.0.1:{port}/{'batch' if batch else ''}"
    # With one attempt, a "not now" that spent it would be a dead letter.
    flags = ["--max-attempts", "1", "--batch", "10" if batch else "1"]

    async def busy() -> bool:
        return [sidecar["state"] for sidecar in rig.ask("status")] == ["busy"]

    def dead() -> list[tuple[int, str, int, str]]:
        return sorted((e["sequence"], e["reason"], e["status"], e["error"].strip()) for e in rig.ask("dlq", "ls"))

    with process("handler", command, rig.folder, PORT=str(port)) as output:

        def charges() -> list[int]:
            return sorted(int(line.removeprefix("charged ")) for line in output.read_text().splitlines())

        await until("the handler listens", lambda: listening(port))
        await rig.add_consumer()
        # Equal bodies are different messages, and both are charged.
        await rig.publish(b"100", b"-5", b"100", b"\xff", b"200")
        rejected = [(sequence, "rejected", 422, "the amount must be a positive number") for sequence in (2, 4)]
        with rig.sidecar(url, *flags):
            await rig.drained()
            expect(charges(), [100, 100, 200], "charges")
            expect(dead(), rejected, "dead letters")

            (rig.folder / "maintenance").touch()
            await rig.publish(b"300")
            await until("redrive finds the app busy", busy)
            expect(charges(), [100, 100, 200], "charges during maintenance")
            (rig.folder / "maintenance").unlink()
            await rig.drained()
            expect(charges(), [100, 100, 200, 300], "charges after maintenance")
            expect(dead(), rejected, "dead letters after maintenance")

        # A new consumer of the same name delivers everything again, under the same ids.
        await rig.js.delete_consumer(STREAM, CONSUMER)
        await rig.add_consumer()
        await rig.publish(b"400")
        with rig.sidecar(url, *flags):
            await rig.drained()
            expect(charges(), [100, 100, 200, 300, 400], "charges after every message came again")
            expect(set(dead()), set(rejected), "dead letters after every message came again")


async def exception(command: list[str], error: str, rig: Rig) -> None:
    port = free_port()
    with process("handler", command, rig.folder, PORT=str(port), NODE_ENV="production"):
        await until("the handler listens", lambda: listening(port))
        await rig.add_consumer()
        await rig.publish(b"100", b"2000000", b"200")
        with rig.sidecar(f"http://127.0.0.1:{port}", "--max-attempts", "2", "--backoff", "100ms"):
            await rig.drained()
    dead = [(entry["sequence"], entry["reason"], entry["error"]) for entry in rig.ask("dlq", "ls")]
    expect(dead, [(2, "failed", f"{error}: the ledger cannot hold it")], "dead letters")


async def worker(command: list[str], protocol: str, rig: Rig) -> None:
    await rig.add_consumer()
    await rig.publish(b"100", b"-5", b"\xff", b"200")
    with rig.workers(command, protocol) as log:

        async def charged() -> bool:
            return sorted(re.findall(r"charged (\d+)", log.read_text())) == ["100", "200"]

        await rig.drained()
        await until("the log has both charges", charged)
    dead = sorted((entry["sequence"], entry["reason"], entry["error"]) for entry in rig.ask("dlq", "ls"))
    expect(
        dead, [(sequence, "rejected", "the amount must be a positive number") for sequence in (2, 3)], "dead letters"
    )


async def readme(rig: Rig) -> None:
    script = (EXAMPLES / "shell/once.sh").read_text()
    expect(script in (EXAMPLES.parent / "README.md").read_text(), True, "whether the README has once.sh")
    await worker([str(EXAMPLES / "shell/once.sh")], "once", rig)


async def cloudevents(rig: Rig) -> None:
    requests: list[HTTPMessage] = []

    def answer(headers: dict[str, str], body: bytes) -> int:
        requests.append(HTTPMessage(headers, body))
        return 204

    await rig.add_consumer()
    await rig.publish(b'{"cents": 1200}')
    with app(answer) as url, rig.sidecar(url, "--format", "cloudevents"):
        await rig.drained()
    event, headers = from_http_event(requests[0]), requests[0].headers
    # The SDK makes up an id and a time where there is none, so these are compared.
    expect(event.get_id(), headers["redrive-id"], "id")
    expect(event.get_time(), datetime.fromisoformat(headers["redrive-published"]), "time")
    expect(event.get_specversion(), "1.0", "specversion")
    expect(event.get_type(), SUBJECT, "type")
    expect(STREAM in event.get_source(), True, f"the source {event.get_source()} names the stream")
    expect(event.get_data(), {"cents": 1200}, "data")


async def order(rig: Rig, *, max_ack_pending: int, kept: bool) -> None:
    """Behind an app that fails, refuses, drops connections and rejects."""
    faults = {3: [500], 7: [503, 503], 11: [0], 15: [500, 500], 19: [422], 23: [429, 500]}
    tries: Counter[int] = Counter()
    seen: list[int] = []
    done: list[int] = []

    def answer(_headers: dict[str, str], body: bytes) -> int:
        number = int(body)
        seen.append(number)
        tries[number] += 1
        if tries[number] <= len(faults.get(number, [])):
            return faults[number][tries[number] - 1]
        done.append(number)
        return 200

    await rig.add_consumer(max_ack_pending)
    await rig.publish(*(b"%d" % number for number in range(30)))
    flags = ["--backoff", "300ms", "--concurrency", "64" if kept else "1"]
    with app(answer) as url, ExitStack() as sidecars:
        for _ in range(2 if kept else 1):
            sidecars.enter_context(rig.sidecar(url, *flags))
        await rig.drained()
    expect(sorted(done), [number for number in range(30) if number != 19], "messages done")
    expect(seen == sorted(seen), kept, f"whether {seen} is in order")


CHECKS: dict[str, Callable[[Rig], Awaitable[None]]] = {
    "the README's shell script, a process a message": readme,
    "Python, on lines": partial(worker, [sys.executable, str(EXAMPLES / "python/lines.py")], "lines"),
    "Node, on lines": partial(worker, ["node", str(EXAMPLES / "node/lines.mjs")], "lines"),
    "Python": partial(handler, PYTHON),
    "Python, in batches": partial(handler, PYTHON, batch=True),
    "Node": partial(handler, NODE),
    "Node, in batches": partial(handler, NODE, batch=True),
    "FastAPI": partial(handler, FASTAPI),
    "FastAPI names an exception": partial(exception, FASTAPI, "OverflowError"),
    "Express": partial(handler, EXPRESS),
    "Express names an exception": partial(exception, EXPRESS, "RangeError"),
    "Go": partial(handler, [os.environ["GO_HANDLER"]]),
    "Java": partial(handler, JAVA),
    "Rust": partial(handler, [os.environ["RUST_HANDLER"]]),
    "the CloudEvents SDK reads a request": cloudevents,
    "max_ack_pending 1 keeps the order through failures": partial(order, max_ack_pending=1, kept=True),
    "concurrency 1 alone does not": partial(order, max_ack_pending=1000, kept=False),
}


async def main() -> int:
    failures = 0
    for name, check in CHECKS.items():
        try:
            async with new_rig() as rig:
                await check(rig)
        except Exception:
            failures += 1
            print(f"FAILED  {name}\n{traceback.format_exc()}", flush=True)
        else:
            print(f"ok      {name}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
