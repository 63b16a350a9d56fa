/** These tests need PostgreSQL and a running settlehook. `scripts/test clients::` starts both. */

import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import Database from "better-sqlite3";
import pg from "pg";
import { inTransaction, run, type Connect, type Connection } from "../src/database.js";
import { Client, Inbox, Unavailable, type Message } from "../src/index.js";
import { TABLES } from "../src/tables.js";
import * as testing from "../src/testing.js";

const shared = (name: string) => readFileSync(new URL(`../../../${name}`, import.meta.url), "utf8");
const CASES = JSON.parse(shared("cases.json"));
const PAID = testing.outcome("T", "succeeded");
const SECRET = "whsec_c2VjcmV0LW9mLXRoZS10ZXN0";
const { DATABASE_URL, SETTLEHOOK_URL = "" } = process.env;
const client = new Client(SETTLEHOOK_URL, "other-token");

/** An empty database with a table `ledger`. */
class Books {
  constructor(
    readonly connect: Connect<Connection>,
    readonly isSqlite: boolean,
  ) {}

  async run(sql: string) {
    const rows = await inTransaction(this.connect, (tx) => run(tx, sql));
    return rows.map((row) => Object.values(row)[0]);
  }

  lines() {
    return this.run("select line from ledger");
  }

  inbox(name?: string) {
    return new Inbox(this.connect, { name, log: () => {} });
  }

  booking(then: (tx: Connection) => unknown = () => {}, name?: string) {
    const inbox = this.inbox(name);
    inbox.onOutcome(async (tx) => {
      await run(tx, "insert into ledger values ('paid')");
      await then(tx);
    });
    return inbox;
  }

  async runsOf(name: string, messages: Message[]) {
    const [inbox, runs] = [this.inbox(name), [] as string[]];
    inbox.onOutcome((_, it) => runs.push(`${it.state} after ${it.previous ?? "nothing"}`));
    inbox.onUnknown((_, it) => runs.push(`unknown ${it.taskId ?? it.requestId}`));
    inbox.onRejected((_, it) => runs.push(`rejected ${it.requestId}`));
    inbox.onProgress((_, it) => runs.push(`progress ${it.result}`));
    inbox.onEvent("charge.dispute.*", (_, it) => runs.push(`event ${it.eventId}`));
    await inTransaction(this.connect, async (tx) => {
      for (const message of messages) await inbox.handle(tx, message);
    });
    return runs;
  }
}

function onBoth(name: string, check: (books: Books) => Promise<void>) {
  for (const isSqlite of [true, false]) {
    test(`${name}, on ${isSqlite ? "SQLite" : "PostgreSQL"}`, async (context) => {
      const schema = `test_${randomBytes(8).toString("hex")}`;
      const pool = new pg.Pool({ connectionString: DATABASE_URL, options: `-c search_path=${schema}` });
      context.after(() => pool.end());
      pool.setMaxListeners(0);
      const books = new Books(isSqlite ? new Database(":memory:") : pool, isSqlite);
      if (!isSqlite) await books.run(`create schema ${schema}`);
      await books.run("create table ledger (line text not null)");
      await Promise.all([books.inbox().install(), books.inbox().install()]);
      await check(books);
    });
  }
}

function fail(): never {
  throw new Error("out of stock");
}

function permutations<T>(items: T[]): T[][] {
  if (items.length === 0) return [[]];
  return items.flatMap((first, n) => permutations(items.filter((_, m) => m !== n)).map((rest) => [first, ...rest]));
}

onBoth("each shared case runs the right handlers", async (books) => {
  for (const { name, messages, runs } of CASES.inOrder) assert.deepEqual(await books.runsOf(name, messages), runs, name);
});

onBoth("every order ends in the latest outcome", async (books) => {
  for (const { messages, ends } of CASES.inEveryOrder) {
    for (const order of permutations<Message>(messages)) {
      const runs = (await books.runsOf(randomUUID(), [...order, ...order])).map((line) => line.split(" after "));
      const states = ["nothing", ...runs.map(([state]) => state)];
      assert.deepEqual([...runs.map(([, previous]) => previous), ends], states);
      assert.ok(runs.length <= order.length);
    }
  }
});

onBoth("tables and keys are the shared ones", async (books) => {
  assert.equal(TABLES, shared("tables.sql"));
  await books.booking().process(testing.outcome(CASES.key.taskId, "failed", { source: CASES.key.source }));
  assert.deepEqual(await books.run("select key from settlehook_inbox"), [CASES.key.is]);
  assert.ok(await books.booking().process(testing.outcome(randomBytes(2048).toString("hex"), "failed")));
});

onBoth("a handler that throws, rolls back or aborts leaves nothing, and runs again", async (books) => {
  const abort = `insert ${books.isSqlite ? "or rollback" : ""} into ledger values (null)`;
  const swallow = async (tx: Connection) => Promise.allSettled([(async () => run(tx, abort))()]);
  for (const then of [fail, (tx: Connection) => run(tx, "rollback"), swallow]) {
    await assert.rejects(books.booking(then).process(PAID), /out of stock|ended or aborted/);
    assert.deepEqual(await books.lines(), []);
  }
  assert.ok(await books.booking().process(PAID));
  assert.deepEqual(await books.lines(), ["paid"]);
});

onBoth("a handler that commits has failed, and is never booked twice", async (books) => {
  await assert.rejects(books.booking((tx) => run(tx, "commit")).process(PAID), /ended or aborted/);
  await books.booking().process(PAID);
  assert.deepEqual(await books.lines(), ["paid"]);
});

onBoth("rivals take turns, and consumers stay apart", async (books) => {
  await Promise.all(Array.from({ length: 16 }, (_, n) => books.booking(undefined, `c${n % 2}`).process(PAID)));
  assert.deepEqual(await books.lines(), ["paid", "paid"]);
});

onBoth("handle undoes a failure that its caller catches", async (books) => {
  await inTransaction(books.connect, (tx) => assert.rejects(books.booking(fail).handle(tx, PAID)));
  assert.deepEqual([await books.lines(), await books.run("select key from settlehook_inbox")], [[], []]);
});

onBoth("a push is verified and answered", async (books) => {
  const [{ body, headers }, inbox] = [testing.signed(PAID, SECRET), books.booking()];
  assert.equal(await inbox.receive(`${body} `, headers, SECRET), 401);
  assert.equal(await books.booking(fail).receive(body, headers, SECRET), 500);
  assert.deepEqual(await books.lines(), []);
  assert.equal(await inbox.receive(body, headers, SECRET), 200);
  assert.equal(await inbox.receive(new Uint8Array(body), new Headers(headers), SECRET), 200);
  assert.deepEqual(await books.lines(), ["paid"]);
});

onBoth("a handler that is added later gets a replay, and pruning forgets", async (books) => {
  assert.deepEqual([await books.inbox().process(PAID), await books.booking().process(PAID)], [false, true]);
  assert.deepEqual([await books.inbox().prune(), await books.inbox("x").prune(0), await books.inbox().prune(0)], [0, 0, 1]);
});

onBoth("only a 409 or a 422 ends a call, and none holds up another", async (books) => {
  const [inbox, id, rejected] = [books.inbox(), randomUUID(), [] as string[]];
  inbox.onRejected((_, notice) => rejected.push(`${notice.reference} ${notice.error.code}`));
  await client.register("exports", id, { reference: "first" });
  await assert.rejects(inTransaction(books.connect, (tx) => inbox.register(tx, "exports", "undone").then(fail)));
  await inTransaction(books.connect, async (tx) => {
    await inbox.register(tx, "forbidden", id);
    await inbox.register(tx, "exports", id, { reference: "second" });
    await inbox.submit(tx, "exports", `${id}-bad`, {}, { reference: "third", deadline: "soon" });
    await inbox.submit(tx, "exports", id, { rows: 1 });
  });
  assert.deepEqual([await inbox.relay(client), await inbox.relay(client)], [1, 0]);
  assert.equal((await client.getRequest("exports", id, { waitMs: 30_000 })).state, "accepted");
  assert.deepEqual(rejected.sort(), ["second parameters_differ", "third invalid"]);
  assert.deepEqual((await inbox.calls()).map((call) => call.state).sort(), ["queued", "rejected", "rejected"]);
});

onBoth("a refused repeat does not undo an outcome", async (books) => {
  const [inbox, id, rejected] = [books.booking(), randomUUID(), [] as unknown[]];
  inbox.onRejected((_, notice) => rejected.push(notice.reference));
  await client.register("exports", id, { reference: "7" });
  await inbox.process(testing.outcome(id, "succeeded", { source: "exports", reference: "7" }));
  await inTransaction(books.connect, async (tx) => {
    await inbox.register(tx, "exports", id, { reference: "7", expect: { "/amount": 1 } });
    await inbox.register(tx, "exports", id, { reference: "8" });
  });
  assert.deepEqual([await inbox.relay(client), rejected], [0, ["8"]]);
});

test("a SQLite file is not shared with the rest of the program", () => {
  assert.throws(() => new Inbox(Object.create(new Database(":memory:"), { memory: { value: false } })), /pass a function/);
});

onBoth("a call outlives a relay that dies", async (books) => {
  const [inbox, id, stuck] = [books.inbox(), randomUUID(), new Client(SETTLEHOOK_URL, "")];
  await inTransaction(books.connect, (tx) => inbox.register(tx, "exports", id));
  await new Promise((claimed) => {
    stuck.sendQueued = () => new Promise(() => claimed(true));
    void inbox.relay(stuck);
  });
  assert.equal(await inbox.relay(client), 0);
  await books.run("update settlehook_outbox set due_at = due_at - 9000");
  assert.deepEqual([await inbox.relay(client), await inbox.calls()], [1, []]);
  assert.equal((await client.get("exports", id)).state, "pending");
});

test("a synchronous transaction can queue a call, but can't handle a message", async () => {
  const db = new Database(":memory:");
  const inbox = new Inbox(db);
  await inbox.install();
  const queue = db.transaction((amount: number) => {
    void inbox.register(db, "exports", "T");
    void inbox.submit(db, "exports", "R", { amount });
  });
  assert.throws(() => queue(NaN), /amount is NaN/);
  queue(1);
  assert.equal((await inbox.calls()).length, 2);
  await assert.rejects(db.transaction(() => [inbox.handle(db, PAID)])()[0]!, /BEGIN/);
});

test("the client follows a task", async () => {
  const id = `订单/${randomUUID()} ?#%`;
  assert.equal((await client.register("exports", id, { reference: "order-7" })).taskId, id);
  assert.equal((await client.wait("exports", id, { timeoutMs: 50 })).state, "pending");
  await assert.rejects(client.cancel("exports", id), { status: 409, code: "not_cancelable" });
  await assert.rejects(client.get("exports", ".."), RangeError);
  assert.equal((await client.observe("exports", id, { status: "succeeded", result: 1 })).outcome, "applied");
  assert.equal((await client.wait("exports", id)).result, 1);
  assert.equal((await client.submit("exports", randomUUID(), { rows: 1 }, { waitMs: 30_000 })).state, "accepted");
  // fetch refuses this port by itself, so nothing is called.
  await assert.rejects(new Client("http://127.0.0.1:1", "t", { retryForMs: 300 }).get("exports", id), Unavailable);
});

test("a platform manages its sources", async () => {
  const [name, names] = [`merchant.${randomUUID()}`, [] as string[]];
  assert.deepEqual(await client.putSource(name, { secret: ["a", "b"] }), await client.getSource(name));
  for await (const source of client.listSources("merchant")) names.push(source.name);
  assert.ok(names.includes(name));
  await client.deleteSource(name);
  await assert.rejects(client.getSource(name), { status: 404 });
});
