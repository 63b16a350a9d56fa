/** The twin of the Python tests' worker, which says how the tests in Rust drive both. */

import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import Database from "better-sqlite3";
import pg from "pg";
import { run, type Connection } from "../src/database.js";
import { Client, Inbox } from "../src/index.js";

const { DATABASE_URL = "", SETTLEHOOK_URL = "", SETTLEHOOK_TOKEN = "", CRASH_AT, UNGUARDED } = process.env;
let handled = 0;

function crashIf(parity: number): void {
  const crashAt = Number(CRASH_AT);
  if (handled >= crashAt && crashAt % 2 === parity) process.kill(process.pid, "SIGKILL");
}

class Crashing extends Client {
  override ack(receipts: string[]): Promise<void> {
    crashIf(1);
    return super.ack(receipts);
  }
}

const inbox = new Inbox<Connection>(
  DATABASE_URL.startsWith("postgres")
    ? new pg.Pool({ connectionString: DATABASE_URL, allowExitOnIdle: true })
    : () => new Database(DATABASE_URL),
);

inbox.onOutcome(async (tx, { taskId, state, previous, result }) => {
  handled += 1;
  const change = Number(state === "succeeded") - Number(previous === "succeeded");
  await run(tx, "insert into ledger values (?, ?)", taskId, change);
  if (result === "raise") throw new Error("out of stock");
  if (typeof result === "string") {
    console.log("waiting");
    while (existsSync(result)) await sleep(10);
  }
  if (UNGUARDED) await run(tx, "delete from settlehook_inbox");
  crashIf(0);
});

await inbox.run(new Crashing(SETTLEHOOK_URL, SETTLEHOOK_TOKEN, { retryForMs: 1000 }));
