// The same work, parsing each JSON body, behind redrive or on the NATS client.
// Arguments: FIRST LAST app SOCKET, FIRST LAST lines, or FIRST LAST native URL CONSUMER FETCH.

import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { jetstream } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";

const [first, last, role, ...rest] = process.argv.slice(2);
const seen = new Uint8Array(Number(last) + 1).fill(1, 0, Number(first));
let left = seen.length - Number(first);
let began = 0;

/** @type {(sequence: number, body: string) => void} */
function handle(sequence, body) {
  began ||= (performance.timeOrigin + performance.now()) / 1000;
  if (Number(JSON.parse(body).order) !== sequence) throw new Error(`message ${sequence} has another's body`);
  if (seen[sequence]) return;
  seen[sequence] = 1;
  if (--left === 0) console.error(`done ${JSON.stringify({ began })}`);
}

/** @type {(socket: string) => void} */
function app(socket) {
  const server = createServer((request, response) => {
    /** @type {Buffer[]} */
    const chunks = [];
    request.on("data", (chunk) => chunks.push(chunk));
    request.on("end", () => {
      const body = (chunks.length === 1 ? chunks[0] : Buffer.concat(chunks)).toString();
      const sequence = request.headers["redrive-sequence"];
      if (sequence) handle(Number(sequence), body);
      else if (body) for (const message of JSON.parse(body)) handle(message.sequence, message.data);
      response.writeHead(204).end();
    });
  });
  server.listen(socket, () => console.error("ready"));
}

function lines() {
  console.error("ready");
  createInterface({ input: process.stdin }).on("line", (line) => {
    const { id, sequence, data } = JSON.parse(line);
    handle(sequence, data);
    // What one read brings is answered with one write.
    if (!process.stdout.writableCorked) {
      process.stdout.cork();
      process.nextTick(() => process.stdout.uncork());
    }
    process.stdout.write(`${JSON.stringify({ id, status: 200 })}\n`);
  });
}

/** @type {(url: string, name: string, fetch: string) => Promise<void>} */
async function native(url, name, fetch) {
  const consumer = await jetstream(await connect({ servers: url })).consumers.get("ORDERS", name);
  console.error("ready");
  // A callback spares the promise that an iterator makes for each message.
  await consumer.consume({
    max_messages: Number(fetch),
    callback: (message) => {
      handle(message.seq, message.string());
      message.ack();
    },
  });
}

if (role === "app") app(rest[0]);
else if (role === "lines") lines();
else await native(rest[0], rest[1], rest[2]);
