/** The outbox table, which holds calls from the application's commit until settlehook has them. */

import { randomUUID } from "node:crypto";
import { checkId, encode } from "./client.js";
import { isSqlite, run, type Connection } from "./database.js";
import { storable } from "./records.js";
import type { Call, Json } from "./types.js";

/** A relay has this long to send what it has claimed, before another may take over. */
const CLAIM_MS = 8000;
const COLUMNS = "key, call, source, id, body, state, reason, attempts";

const callOf = (row: Json): Call => ({ ...row, attempts: Number(row.attempts) });

export class Outbox {
  constructor(
    private readonly tx: Connection,
    private readonly consumer: string,
  ) {}

  /** This is not async, so that on SQLite it runs and throws inside a synchronous `db.transaction`. */
  add(call: Call["call"], source: string, id: string, body: object): Promise<void> {
    const ids = [String(source), String(id)];
    ids.forEach(checkId);
    const sql = `insert into settlehook_outbox (key, consumer, call, source, id, body, state, attempts, due_at)
      values (?, ?, ?, ?, ?, ?, 'queued', 0, ?)`;
    return run(this.tx, sql, randomUUID(), this.consumer, call, ...ids, encode(body), Date.now()).then(() => {});
  }

  async all(): Promise<Call[]> {
    const sql = `select ${COLUMNS} from settlehook_outbox where consumer = ? order by due_at`;
    return (await run(this.tx, sql, this.consumer)).map(callOf);
  }

  async claim(dueBy: number, limit: number): Promise<Call[]> {
    const sql = `update settlehook_outbox set due_at = ?, attempts = attempts + 1 where key in (
      select key from settlehook_outbox where consumer = ? and state = 'queued' and due_at <= ?
      order by due_at limit ${limit} ${isSqlite(this.tx) ? "" : "for update skip locked"}
    ) returning ${COLUMNS}`;
    return (await run(this.tx, sql, Date.now() + CLAIM_MS, this.consumer, dueBy)).map(callOf);
  }

  async remove(call: Call): Promise<void> {
    await run(this.tx, "delete from settlehook_outbox where key = ?", call.key);
  }

  async postpone(call: Call, reason: string): Promise<void> {
    const dueAt = Date.now() + 250 * 2 ** Math.min(call.attempts - 1, 5);
    const sql = "update settlehook_outbox set due_at = ?, reason = ? where key = ? and state = 'queued'";
    await run(this.tx, sql, dueAt, storable(reason), call.key);
  }

  /** Says whether the call was still queued, so that only one relay reports the rejection. */
  async reject(call: Call, reason: string): Promise<boolean> {
    const sql = `update settlehook_outbox set state = 'rejected', due_at = ?, reason = ?
      where key = ? and state = 'queued' returning key`;
    return (await run(this.tx, sql, Date.now(), storable(reason), call.key)).length > 0;
  }
}
