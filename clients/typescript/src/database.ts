/** The differences between pg and better-sqlite3. */

import { SettlehookError } from "./client.js";
import type { Json } from "./types.js";

/** The part of a `pg.Client` or `pg.PoolClient` that the library uses. */
export interface PgClient {
  query(sql: string, values?: Json[]): Promise<{ rows: Json[] }>;
  on(event: "error", listener: () => void): unknown;
  off(event: "error", listener: () => void): unknown;
  release?(isBroken?: boolean): void;
  end?(): Promise<void>;
}

/** The part of a `pg.Pool` that the library uses. */
export interface PgPool {
  connect(): Promise<PgClient>;
  on(event: "error", listener: () => void): unknown;
}

/** The part of a better-sqlite3 `Database` that the library uses. */
export interface SqliteDatabase {
  inTransaction: boolean;
  memory: boolean;
  prepare(sql: string): { reader: boolean; all(...values: Json[]): Json[]; run(...values: Json[]): unknown };
  close(): unknown;
}

export type Connection = PgClient | SqliteDatabase;

/** A pool, or a function that opens a connection, which the library then closes. Tests may pass a SQLite in memory. */
export type Connect<Tx extends Connection> = PgPool | (Tx & SqliteDatabase) | (() => Tx | Promise<Tx>);

const ENDED = "the handler ended or aborted the transaction; after a commit, it will not run again";

export const isSqlite = (tx: object): tx is SqliteDatabase => "prepare" in tx;

/** On SQLite the statement has run, or thrown, by the time that this returns. */
export function run(tx: Connection, sql: string, ...values: Json[]): Promise<Json[]> {
  if (isSqlite(tx)) {
    const statement = tx.prepare(sql);
    if (statement.reader) return Promise.resolve(statement.all(...values));
    statement.run(...values);
    return Promise.resolve([]);
  }
  let count = 0;
  const numbered = sql.replaceAll("?", () => `$${++count}`);
  return tx.query(numbered, values).then((result) => result.rows);
}

/** Undoes the work if it fails, even if the caller then commits. */
export async function inSavepoint<T>(tx: Connection, work: () => Promise<T>): Promise<T> {
  // A synchronous `db.transaction` of better-sqlite3 ends at the first await, so the check comes after one.
  await Promise.resolve();
  if (isSqlite(tx) && !tx.inTransaction) throw new SettlehookError("run BEGIN first, and COMMIT afterwards");
  await run(tx, "savepoint settlehook");
  try {
    const value = await work();
    try {
      await run(tx, "release savepoint settlehook");
    } catch (cause) {
      throw new SettlehookError(`${ENDED}: ${cause}`, { cause });
    }
    return value;
  } catch (error) {
    await succeeds(tx, "rollback to savepoint settlehook");
    await succeeds(tx, "release savepoint settlehook");
    throw error;
  }
}

/** For cleaning up after an error, which says more than a second one would. */
async function succeeds(tx: Connection, sql: string): Promise<boolean> {
  try {
    await run(tx, sql);
    return true;
  } catch {
    return false;
  }
}

/** pg ends the process over a lost connection unless somebody listens. The next statement fails anyway. */
export const ignoreLostConnection = (): void => {};

// Waiting for SQLite's lock blocks the event loop, so the transactions of one process take turns.
let lastSqliteTransaction: Promise<unknown> = Promise.resolve();

/** Runs the work in a transaction, and commits unless it throws. */
export async function inTransaction<Tx extends Connection, T>(
  connect: Connect<Tx>,
  work: (tx: Tx) => Promise<T>,
): Promise<T> {
  const isOpened = typeof connect === "function";
  const tx = (isOpened ? await connect() : isSqlite(connect) ? connect : await connect.connect()) as Tx;
  let isUsable = false;
  const commit = async (begin: string): Promise<T> => {
    await run(tx, begin);
    try {
      const value = await work(tx);
      await run(tx, "commit");
      isUsable = true;
      return value;
    } finally {
      isUsable ||= await succeeds(tx, "rollback");
    }
  };
  if (isSqlite(tx)) {
    const turn = lastSqliteTransaction.then(() => commit("begin immediate"));
    lastSqliteTransaction = Promise.allSettled([turn]);
    return turn.finally(() => isOpened && tx.close());
  }
  tx.on("error", ignoreLostConnection);
  try {
    return await commit("begin");
  } finally {
    if (isUsable) tx.off("error", ignoreLostConnection);
    if (tx.release) tx.release(!isUsable);
    else await tx.end?.();
  }
}
