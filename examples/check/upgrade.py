"""Runs the last release beside this build, on one consumer and under load: up, and back down.

scripts/upgrade.sh builds both, and names them in the environment.
"""

import asyncio
import json
import os
import subprocess
from collections import Counter
from contextlib import ExitStack
from itertools import count

from rig import ENVIRONMENT, STREAM, SUBJECT, TIMEOUT, Rig, app, expect, new_rig, until

OLD, NEW = os.environ["RELEASED_BIN"], os.environ["SIDECAR_BIN"]
MESSAGES_A_STEP = 400


class Deployment:
    """A watcher and two sidecars, each of which is replaced as in a rolling update."""

    def __init__(self, rig: Rig, url: str, stack: ExitStack) -> None:
        self.rig, self.url, self.stack = rig, url, stack
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def command(self, binary: str, *arguments: str) -> list[str]:
        return [binary, *self.rig.command(*arguments)[1:]]

    def do(self, binary: str, *arguments: str) -> str:
        command = self.command(binary, *arguments)
        answer = subprocess.run(command, env=ENVIRONMENT, timeout=TIMEOUT, capture_output=True, text=True)
        expect(answer.returncode, 0, f"the exit code of {command}, which said {answer.stderr!r}")
        return answer.stdout

    async def replace(self, name: str, binary: str, *flags: str) -> None:
        arguments = ["watch"] if name == "watch" else ["run", "--app", self.url, "--backoff", "3s", *flags]
        log = self.stack.enter_context((self.rig.folder / f"{name}.log").open("a"))
        started = subprocess.Popen(self.command(binary, *arguments), env=ENVIRONMENT, stderr=log)
        self.stack.callback(started.wait)
        self.stack.callback(started.kill)
        if old := self.running.get(name):
            old.terminate()
            expect(await asyncio.to_thread(old.wait, TIMEOUT), 0, f"the exit code of {name}")
        self.running[name] = started


async def main() -> None:
    tries: Counter[int] = Counter()
    accepted: Counter[int] = Counter()
    numbers, published, is_fixed = count(), list[int](), False

    def answer(_headers: dict[str, str], body: bytes) -> int:
        number = int(body)
        tries[number] += 1
        if number % 50 == 7 and not is_fixed:
            return 422
        if number % 20 == 3 and tries[number] == 1:
            return 500
        accepted[number] += 1
        return 200

    async with new_rig() as rig:
        with app(answer) as url, ExitStack() as stack:
            deployment = Deployment(rig, url, stack)

            async def load() -> None:
                for _ in range(MESSAGES_A_STEP):
                    published.append(next(numbers))
                    await rig.js.publish(SUBJECT, b"%d" % published[-1])
                    await asyncio.sleep(0.005)

            async def roll(binary: str, *flags: str, names: tuple[str, ...]) -> None:
                for name in names:
                    loading = asyncio.create_task(load())
                    await asyncio.sleep(0.5)
                    await deployment.replace(name, binary, *flags)
                    await loading

            async def waiting_retries() -> int:
                return int((await rig.js.stream_info("REDRIVE_RETRY")).state.messages)

            async def no_retry_waits() -> bool:
                return await waiting_retries() == 0

            async def all_are_finished() -> bool:
                return all(accepted[number] or number % 50 == 7 for number in published)

            # With a limit on the stream, even a short wait is spent in the retry queue.
            await rig.js.update_stream(name=STREAM, subjects=[SUBJECT], max_msgs=1_000_000)
            await rig.add_consumer()
            deployment.do(OLD, "setup")
            await roll(OLD, names=("watch", "a", "b"))
            await roll(NEW, names=("watch", "a", "b"))
            deployment.do(NEW, "setup", "--retry-queue", "on", "--history", "1d")
            await roll(NEW, names=("a", "b"))
            expect(await waiting_retries() > 0, True, "whether the retry queue is in use")
            await roll(NEW, "--retry-queue", "off", names=("a", "b"))
            deployment.do(NEW, "retry", "now", "--all", "--yes")
            await until("the retry queue is empty", no_retry_waits)
            await roll(OLD, names=("a", "b", "watch"))
            await until("every message is accepted or dead", all_are_finished)
            await rig.drained()

            exports = [deployment.do(binary, "dlq", "export").splitlines() for binary in (OLD, NEW)]
            for export in exports:
                dead = sorted(int(json.loads(line)["data"]) for line in export)
                expect(dead, [number for number in published if number % 50 == 7], "the dead letters")
            is_fixed = True
            deployment.do(OLD, "dlq", "replay", "--all", "--yes")
            expect(sorted(accepted), published, f"the messages of {STREAM} that were accepted")
            twice = sum(times > 1 for times in accepted.values())
            print(f"ok: {len(published)} messages, {len(dead)} dead letters replayed, 0 lost, {twice} accepted twice")


if __name__ == "__main__":
    asyncio.run(main())
