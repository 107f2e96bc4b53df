// Charges each message's amount, once. `/` takes one message, and `/batch` takes several.

import { existsSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

/** @typedef {{ status: number, body: string }} Answer */

/** @type {Set<string>} In production: a unique key, written in the same transaction as the work. */
const charged = new Set();

/** @type {(id: string, amount: string) => Answer} */
function charge(id, amount) {
  // Can never work: a dead letter now.
  if (!/^[1-9]\d*$/.test(amount)) return { status: 422, body: "the amount must be a positive number" };
  // Not now: it comes again, and spends no attempt.
  if (existsSync("maintenance")) return { status: 503, body: "the ledger is closed" };
  // A repeat is a success too.
  if (!charged.has(id)) {
    console.log(`charged ${amount}`);
    charged.add(id);
  }
  return { status: 200, body: "" };
}

/** @type {(messages: { id: string, data?: string }[]) => Answer} */
function chargeBatch(messages) {
  // A body that is not UTF-8 comes as data_base64 instead.
  const failed = messages.flatMap(({ id, data = "" }) => {
    const { status, body } = charge(id, data);
    return status === 200 ? [] : [{ id, status, error: body }];
  });
  return failed.length > 0 ? { status: 207, body: JSON.stringify({ failed }) } : { status: 200, body: "" };
}

createServer(async (request, response) => {
  try {
    const data = await text(request);
    const { status, body } =
      request.url === "/batch" ? chargeBatch(JSON.parse(data)) : charge(String(request.headers["redrive-id"]), data);
    response.writeHead(status).end(body);
  } catch (error) {
    response.writeHead(500).end(String(error)); // Retried after the backoff.
  }
}).listen(Number(process.env.PORT ?? 8080), "127.0.0.1");
