import { createInterface } from "node:readline";

createInterface({ input: process.stdin }).on("line", (line) => {
  /** @type {{ id: string, data?: string }} */
  const { id, data } = JSON.parse(line);
  const isValid = /^[1-9][0-9]*$/.test(data ?? "");
  if (isValid) console.error(`charged ${data}`);
  const answer = isValid ? { id, status: 200 } : { id, status: 422, error: "the amount must be a positive number" };
  process.stdout.write(`${JSON.stringify(answer)}\n`);
});
