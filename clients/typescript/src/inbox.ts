/** Handlers, and the ways in which notifications reach them. */

import { Webhook } from "standardwebhooks";
import { ApiError, SettlehookError, type Client } from "./client.js";
import { ignoreLostConnection, inSavepoint, inTransaction, isSqlite, run } from "./database.js";
import type { Connect, Connection, PgClient } from "./database.js";
import { Outbox } from "./outbox.js";
import { beginsNewTask, isLater, judge, knownFrom, Row } from "./records.js";
import { TABLES } from "./tables.js";
import type * as api from "./types.js";
import { describe, repeat, Worker, type Log } from "./worker.js";

export type Handler<Tx, Subject> = (tx: Tx, subject: Subject) => unknown;
type PushHeaders = Headers | Record<string, string | string[] | undefined>;

export interface RunOptions {
  /** With false, `run` only relays. */
  pull?: boolean;
  /** Stops `run`, in place of SIGINT and SIGTERM. */
  signal?: AbortSignal;
}

const CALLS_AT_ONCE = 32;
/** This is shorter than the time for which a relay claims a call. */
const SEND_MS = 5000;
const INSTALL_LOCK = 0x5e77_1e00;
const YEAR_MS = 365 * 24 * 3600 * 1000;
/** The fields that an older server, or another type of notification, leaves out. */
const ABSENT = { kind: null, taskId: null, requestId: null, reference: null, metadata: null, error: null };

/** A pushed notification is not signed with the secret, or its signature is too old. */
export class InvalidSignature extends SettlehookError {}

/** Checks the raw body of a pushed notification, and gives the message for `Inbox.handle`. */
export function verify(body: Uint8Array | string, headers: PushHeaders, secret: string): api.Message {
  if (typeof body !== "string" && !(body instanceof Uint8Array)) {
    throw new TypeError("pass the raw body, and not what a JSON parser made of it");
  }
  const webhook = new Webhook(secret);
  const named = headers instanceof Headers ? Object.fromEntries(headers) : headers;
  try {
    return webhook.verify(Buffer.from(body), named as Record<string, string>) as api.Message;
  } catch (cause) {
    throw new InvalidSignature(describe(cause), { cause });
  }
}

async function runAll<Tx, Subject>(handlers: Handler<Tx, Subject>[], tx: Tx, subject: Subject): Promise<boolean> {
  for (const handler of handlers) await handler(tx, subject);
  return handlers.length > 0;
}

/** Runs handlers once, in the same transaction as the record that they ran. */
export class Inbox<Tx extends Connection = PgClient> {
  readonly #connect: Connect<Tx>;
  readonly #name: string;
  readonly #log: Log;
  readonly #outcome: Handler<Tx, api.Outcome>[] = [];
  readonly #rejected: Handler<Tx, api.Notice>[] = [];
  readonly #unknown: Handler<Tx, api.Notice>[] = [];
  readonly #progress: Handler<Tx, api.Progress>[] = [];
  readonly #events: [RegExp, Handler<Tx, api.Event>][] = [];
  #stop = new AbortController();

  /** `name` keeps apart several consumers that share a database. */
  constructor(connect: Connect<Tx>, options: { name?: string; log?: Log } = {}) {
    this.#connect = connect;
    this.#name = options.name ?? "default";
    this.#log = options.log ?? ((text, error) => console.warn("settlehook: %s", text, error));
    if (typeof connect === "function") return;
    if (!isSqlite(connect)) connect.on("error", ignoreLostConnection);
    // Whatever else ran on a shared connection while a handler waits would be rolled back with that handler.
    else if (!connect.memory) throw new TypeError("pass a function that opens the database: () => new Database(file)");
  }

  /** Creates the two tables, if they are not there. */
  async install(): Promise<void> {
    await inTransaction(this.#connect, async (tx) => {
      if (!isSqlite(tx)) await run(tx, `select pg_advisory_xact_lock(${INSTALL_LOCK})`);
      for (const statement of TABLES.split(";").slice(0, -1)) await run(tx, statement);
    });
  }

  /** Runs when a task ends, and again only if that outcome is corrected. */
  onOutcome(handler: Handler<Tx, api.Outcome>): void {
    this.#outcome.push(handler);
  }

  /** Runs when the provider refuses a request, or settlehook refuses a queued call. */
  onRejected(handler: Handler<Tx, api.Notice>): void {
    this.#rejected.push(handler);
  }

  /** Runs when nobody knows what became of a request or a task. This is not a failure. */
  onUnknown(handler: Handler<Tx, api.Notice>): void {
    this.#unknown.push(handler);
  }

  /** Runs for news of an open task. Steps can be left out, but none comes after a later one. */
  onProgress(handler: Handler<Tx, api.Progress>): void {
    this.#progress.push(handler);
  }

  /** Runs once for each forwarded event whose type fits the pattern, in which `*` is any text. */
  onEvent(pattern: string, handler: Handler<Tx, api.Event>): void {
    const escaped = pattern.replace(/[\\^$.+?()[\]{}|]/g, "\\$&").replaceAll("*", ".*");
    this.#events.push([new RegExp(`^${escaped}$`, "s"), handler]);
  }

  /** Handles a message in a transaction that you began and will commit. Says whether a handler ran. */
  handle(tx: Tx, message: api.Message): Promise<boolean> {
    return inSavepoint(tx, async () => {
      switch (message.type) {
        case "task.settled":
        case "task.corrected":
          return this.#takeOutcome(tx, message);
        case "request.rejected":
          return this.#takeNotice(tx, message, this.#rejected);
        case "request.unknown":
        case "task.unknown":
          return this.#takeNotice(tx, message, this.#unknown);
        case "task.progress":
          return this.#takeProgress(tx, message);
        case "event.received":
          return this.#takeEvent(tx, message.data);
        default:
          return false;
      }
    });
  }

  /** Handles a message in a transaction of its own. Says whether a handler ran. */
  process(message: api.Message): Promise<boolean> {
    return inTransaction(this.#connect, (tx) => this.handle(tx, message));
  }

  /** Verifies and handles a pushed notification, and gives the HTTP status to answer with. */
  async receive(body: Uint8Array | string, headers: PushHeaders, secret: string): Promise<number> {
    try {
      await this.process(verify(body, headers, secret));
      return 200;
    } catch (error) {
      if (error instanceof InvalidSignature) return 401;
      this.#log("a pushed notification failed", error);
      return 500;
    }
  }

  /** Queues a submission, which is sent only if your transaction commits. */
  submit(tx: Tx, source: string, requestId: string, params: api.Json, fields: api.SubmitFields = {}): Promise<void> {
    return new Outbox(tx, this.#name).add("submit", source, requestId, { params, ...fields });
  }

  /** Queues a registration, which is sent only if your transaction commits. */
  register(tx: Tx, source: string, taskId: string, fields: api.RegisterFields = {}): Promise<void> {
    return new Outbox(tx, this.#name).add("register", source, taskId, fields);
  }

  /** The calls that are queued or were rejected. */
  calls(): Promise<api.Call[]> {
    return this.#inOutbox((outbox) => outbox.all());
  }

  /** Makes one attempt at each queued call that is due, and gives how many were taken. */
  async relay(client: Client): Promise<number> {
    const began = Date.now();
    for (let taken = 0; ; ) {
      const calls = await this.#inOutbox((outbox) => outbox.claim(began, CALLS_AT_ONCE));
      if (calls.length === 0) return taken;
      taken += (await Promise.all(calls.map((call) => this.#send(client, call)))).filter(Boolean).length;
    }
  }

  /**
   * Pulls notifications and relays queued calls, until `stop()`, SIGINT or SIGTERM.
   * A handler that is running is finished first.
   */
  async run(client: Client, { pull = true, signal }: RunOptions = {}): Promise<void> {
    const stop = signal ? AbortSignal.any([signal, this.#stop.signal]) : this.#stop.signal;
    const signals = signal ? [] : ["SIGINT", "SIGTERM"];
    const onSignal = (): void => this.stop();
    const worker = new Worker(client, (message) => this.process(message), () => this.#databaseIsUp(), stop, this.#log);
    for (const name of signals) process.once(name, onSignal);
    await Promise.all([
      repeat(() => this.relay(client), 250, stop, this.#log),
      pull ? repeat(() => worker.takeBatch(), 0, stop, this.#log) : undefined,
    ]);
    for (const name of signals) process.off(name, onSignal);
    this.#stop = new AbortController();
  }

  /** Makes `run` end. */
  stop(): void {
    this.#stop.abort();
  }

  /** Deletes old records and rejected calls. Keep them for longer than the source's `remember`. */
  prune(olderThanMs: number = YEAR_MS): Promise<number> {
    return inTransaction(this.#connect, async (tx) => {
      let count = 0;
      for (const table of ["settlehook_inbox where updated_at", "settlehook_outbox where state = 'rejected' and due_at"]) {
        const sql = `delete from ${table} <= ? and consumer = ? returning 1`;
        count += (await run(tx, sql, Math.round(Date.now() - olderThanMs), this.#name)).length;
      }
      return count;
    });
  }

  async #takeOutcome(tx: Tx, message: api.Message): Promise<boolean> {
    const { data } = message;
    const task = new Row(tx, this.#name, "task", data.source, data.taskId);
    const recorded = await task.lock();
    const { record, runs, previous = null } = judge(recorded, knownFrom(message), message.type === "task.corrected");
    // Without a handler no state has been committed, so a handler that is added later gets a replay.
    await task.write(this.#outcome.length > 0 ? record : { ...record, state: recorded.state });
    if (runs && data.requestId) {
      const request = new Row(tx, this.#name, "request", data.source, data.requestId);
      await request.lock();
      await request.write(record);
    }
    return runs && runAll(this.#outcome, tx, { ...ABSENT, ...data, previous });
  }

  async #takeNotice(tx: Tx, message: api.Message, handlers: Handler<Tx, api.Notice>[]): Promise<boolean> {
    if (handlers.length === 0) return false;
    const { type, data } = message;
    const incoming = knownFrom(message);
    const [subject, id, occasion] =
      type === "task.unknown" ? ["task", data.taskId, incoming.sentAt] : ["request", data.requestId, data.revision];
    if (!beginsNewTask(incoming, await new Row(tx, this.#name, subject, data.source, id).lock())) return false;
    const isNew = await new Row(tx, this.#name, type, data.source, id, occasion, data.reference).claim();
    return isNew && runAll(handlers, tx, { ...ABSENT, ...data });
  }

  async #takeProgress(tx: Tx, message: api.Message): Promise<boolean> {
    if (this.#progress.length === 0) return false;
    const { source, taskId, progress } = message.data;
    const incoming = { ...knownFrom(message), revision: progress.sequence };
    if (!beginsNewTask(incoming, await new Row(tx, this.#name, "task", source, taskId).lock())) return false;
    const latest = new Row(tx, this.#name, "task.progress", source, taskId);
    if (!isLater(incoming, await latest.lock())) return false;
    await latest.write(incoming);
    return runAll(this.#progress, tx, { ...ABSENT, ...message.data, result: progress.result, error: progress.error });
  }

  async #takeEvent(tx: Tx, event: api.Event): Promise<boolean> {
    const fitting = this.#events.filter(([pattern]) => pattern.test(event.eventType ?? ""));
    const handlers = fitting.map(([, handler]) => handler);
    const row = new Row(tx, this.#name, "event", event.source, event.eventId, event.eventType, event.owner);
    return handlers.length > 0 && (await row.claim()) && runAll(handlers, tx, event);
  }

  /** Makes one attempt, records how it ended, and says whether settlehook took the call. */
  async #send(client: Client, call: api.Call): Promise<boolean> {
    try {
      try {
        await client.sendQueued(call, SEND_MS);
      } catch (error) {
        if (!(error instanceof ApiError && [409, 422].includes(error.status) && error.code !== "http")) throw error;
        await this.#reject(call, error);
        return false;
      }
    } catch (error) {
      this.#log(`the queued call ${call.key} is tried again after`, describe(error));
      await this.#inOutbox((outbox) => outbox.postpone(call, describe(error)));
      return false;
    }
    await this.#inOutbox((outbox) => outbox.remove(call));
    return true;
  }

  #reject(call: api.Call, { code, detail, message }: ApiError): Promise<boolean> {
    const subject = call.call === "submit" ? "request" : "task";
    const ids = { source: call.source, [`${subject}Id`]: call.id };
    const notice = { ...ABSENT, ...JSON.parse(call.body), ...ids, error: { code, message: detail } };
    const refused = { ...notice, state: null, revision: 0, sentAt: Infinity, occurredAt: 0 };
    const reject = async (tx: Tx): Promise<boolean> => {
      // A repeat with other values can be refused after the first call's task has been booked.
      const isNews = beginsNewTask(refused, await new Row(tx, this.#name, subject, call.source, call.id).lock());
      return (await new Outbox(tx, this.#name).reject(call, message)) && isNews && runAll(this.#rejected, tx, notice);
    };
    return inTransaction(this.#connect, (tx) => inSavepoint(tx, () => reject(tx)));
  }

  #inOutbox<T>(work: (outbox: Outbox) => Promise<T>): Promise<T> {
    return inTransaction(this.#connect, (tx) => work(new Outbox(tx, this.#name)));
  }

  #databaseIsUp(): Promise<boolean> {
    return inTransaction(this.#connect, async () => true).catch(() => false);
  }
}
