"""The same work, parsing each JSON body, behind redrive or on nats-py.

Arguments: FIRST LAST app SOCKET, FIRST LAST lines, or FIRST LAST native URL CONSUMER FETCH.
"""

import asyncio
import json
import sys
import time

import nats
import uvloop
from aiohttp import web


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class Work:
    """Handles messages, and reports once it has had every sequence."""

    def __init__(self, first: int, last: int) -> None:
        self.seen = bytearray(b"\1" * first + b"\0" * (last + 1 - first))
        self.left = last + 1 - first
        self.began = 0.0

    def handle(self, sequence: int, body: str) -> None:
        if not self.began:
            self.began = time.time()
        if int(json.loads(body)["order"]) != sequence:
            raise ValueError(f"message {sequence} has another's body")
        if not self.seen[sequence]:
            self.seen[sequence] = 1
            self.left -= 1
            if not self.left:
                say("done " + json.dumps({"began": self.began}))


async def app(work: Work, socket: str) -> None:
    async def answer(request: web.BaseRequest) -> web.Response:
        body = await request.content.read()
        if sequence := request.headers.get("Redrive-Sequence"):
            work.handle(int(sequence), body.decode())
        elif body:
            for message in json.loads(body):
                work.handle(message["sequence"], message["data"])
        return web.Response(status=204)

    runner = web.ServerRunner(web.Server(answer, access_log=None))
    await runner.setup()
    await web.UnixSite(runner, socket).start()
    say("ready")
    await asyncio.Event().wait()


def lines(work: Work) -> None:
    say("ready")
    for line in sys.stdin:
        message = json.loads(line)
        work.handle(message["sequence"], message["data"])
        print(json.dumps({"id": message["id"], "status": 200}), flush=True)


async def native(work: Work, url: str, consumer: str, fetch: str) -> None:
    client = await nats.connect(url)
    pull = await client.jetstream().pull_subscribe_bind(consumer, stream="ORDERS")
    say("ready")
    while work.left:
        for message in await pull.fetch(min(int(fetch), work.left), timeout=30):
            # Much cheaper than message.metadata, which parses every field.
            sequence = int(message.reply.rsplit(".", 4)[1])
            work.handle(sequence, message.data.decode())
            await message.ack()
    await asyncio.Event().wait()


def main() -> None:
    first, last, role, *rest = sys.argv[1:]
    work = Work(int(first), int(last))
    if role == "lines":
        return lines(work)
    uvloop.run(app(work, *rest) if role == "app" else native(work, *rest))


if __name__ == "__main__":
    main()
