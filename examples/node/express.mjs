// The same app in Express 5, with the handler that gives a dead letter a useful error.

import { existsSync } from "node:fs";
import express from "express";

/** @type {Set<string>} In production: a unique key, written in the same transaction as the work. */
const charged = new Set();
const app = express();

// Any content type, up to the server's max_payload. Express's own limit is 100 kB.
app.post("/", express.text({ type: () => true, limit: "1mb" }), (request, response) => {
  const [id, amount] = [String(request.get("Redrive-Id")), String(request.body)];
  // Can never work: a dead letter now.
  if (!/^[1-9]\d*$/.test(amount)) return response.status(422).end("the amount must be a positive number");
  // Not now: it comes again, and spends no attempt.
  if (existsSync("maintenance")) return response.status(503).end("the ledger is closed");
  // Stands for a bug: it is retried, then a dead letter.
  if (Number(amount) > 1_000_000) throw new RangeError("the ledger cannot hold it");
  // A repeat is a success too.
  if (!charged.has(id)) {
    console.log(`charged ${amount}`);
    charged.add(id);
  }
  return response.end();
});

/**
 * Without this, every bug is a page of HTML, which in production names no cause.
 * @type {import("express").ErrorRequestHandler}
 */
const tellTheCause = (error, _request, response, _next) => {
  console.error(error);
  response.status(error.status ?? 500).type("text").end(String(error));
};
app.use(tellTheCause);

app.listen(Number(process.env.PORT ?? 8080), "127.0.0.1");
