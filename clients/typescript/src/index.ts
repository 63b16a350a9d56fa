/** Take each task's outcome from settlehook once, inside your own database transaction. */

export { ApiError, Client, SettlehookError, Unavailable } from "./client.js";
export type { PgClient, PgPool, SqliteDatabase } from "./database.js";
export { Inbox, InvalidSignature, verify, type Handler, type RunOptions } from "./inbox.js";
export type * from "./types.js";
