/** The inbox table, which remembers what has been handled, and the rule for what is new. */

import { createHash } from "node:crypto";
import { run, type Connection } from "./database.js";
import type { Json, Message, Outcome } from "./types.js";

/** What a notification says about a task, or what a row remembers. A new row has only nulls and zeros. */
export interface Known {
  reference: string | null;
  requestId: string | null;
  state: Outcome["state"] | null;
  revision: number;
  sentAt: number;
  occurredAt: number;
}

/** PostgreSQL's text can't hold the character zero. */
export const storable = (text: string): string => text.replaceAll("\0", "\ufffd");

export function knownFrom({ timestamp, data }: Message): Known {
  const sentAt = Date.parse(timestamp);
  if (Number.isNaN(sentAt)) throw new RangeError("the notification has no timestamp");
  return {
    reference: data.reference ? storable(data.reference) : null,
    requestId: data.requestId ? storable(data.requestId) : null,
    state: data.state,
    revision: data.revision,
    sentAt,
    occurredAt: data.occurredAt ? Date.parse(data.occurredAt) : 0,
  };
}

export const isLater = (incoming: Known, recorded: Known): boolean =>
  (incoming.sentAt - recorded.sentAt || incoming.revision - recorded.revision) > 0;

/** Whether this is the first word on a task, though its id may have been used before. */
export function beginsNewTask(incoming: Known, recorded: Known): boolean {
  const differs = (id: "reference" | "requestId"): boolean =>
    incoming[id] !== null && recorded[id] !== null && incoming[id] !== recorded[id];
  return recorded.sentAt === 0 || ((differs("reference") || differs("requestId")) && isLater(incoming, recorded));
}

export interface Verdict {
  record: Known;
  runs: boolean;
  previous?: Outcome["state"];
}

/** Decides whether an outcome runs the handler, and what is remembered afterwards. */
export function judge(recorded: Known, incoming: Known, isCorrection: boolean): Verdict {
  if (recorded.state === null || beginsNewTask(incoming, recorded)) return { record: incoming, runs: true };
  const isOlderEvent = 0 < incoming.occurredAt && incoming.occurredAt < recorded.occurredAt;
  if (!isLater(incoming, recorded) || (isOlderEvent && !isCorrection)) return { record: recorded, runs: false };
  const kept = {
    ...recorded,
    sentAt: incoming.sentAt,
    reference: recorded.reference ?? incoming.reference,
    requestId: recorded.requestId ?? incoming.requestId,
  };
  const { state, revision } = incoming;
  if (state === recorded.state && revision <= recorded.revision) return { record: kept, runs: false };
  const occurredAt = incoming.occurredAt || recorded.occurredAt;
  return { record: { ...kept, state, revision, occurredAt }, runs: true, previous: recorded.state };
}

const INSERT = "insert into settlehook_inbox (key, consumer, subject, source, id, updated_at) values (?,?,?,?,?,?)";

/** One row of the inbox table. `parts` tell apart the rows that share an id. */
export class Row {
  private readonly tx: Connection;
  private readonly key: string;
  private readonly values: Json[];

  constructor(tx: Connection, consumer: string, subject: string, source: string, id: string, ...parts: Json[]) {
    const names = [consumer, subject, source, id];
    // An id can be too long for an index, so the key is a hash.
    const texts = [...names, ...parts].map((part) => String(part ?? ""));
    const joined = texts.map((text) => `${Buffer.byteLength(text)}:${text}`).join("");
    this.tx = tx;
    this.key = createHash("sha256").update(joined).digest("hex");
    this.values = [this.key, ...names.map(storable), Date.now()];
  }

  /** Creates the row, and says whether it is new. A rival waits until this transaction ends. */
  async claim(): Promise<boolean> {
    const rows = await run(this.tx, `${INSERT} on conflict (key) do nothing returning key`, ...this.values);
    return rows.length > 0;
  }

  /** Reads the row, which is created if need be. A rival waits until this transaction ends. */
  async lock(): Promise<Known> {
    const sql = `${INSERT} on conflict (key) do update set updated_at = excluded.updated_at
      returning reference, request_id, state, revision, sent_at, occurred_at`;
    const [row] = await run(this.tx, sql, ...this.values);
    return {
      reference: row.reference,
      requestId: row.request_id,
      state: row.state,
      revision: Number(row.revision),
      sentAt: Number(row.sent_at),
      occurredAt: Number(row.occurred_at),
    };
  }

  async write({ reference, requestId, state, revision, sentAt, occurredAt }: Known): Promise<void> {
    const sql = `update settlehook_inbox
      set reference = ?, request_id = ?, state = ?, revision = ?, sent_at = ?, occurred_at = ? where key = ?`;
    await run(this.tx, sql, reference, requestId, state, revision, sentAt, occurredAt || null, this.key);
  }
}
