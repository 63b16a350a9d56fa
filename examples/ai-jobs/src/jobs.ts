/** The studio's dealings with jobs and credits. `pages.ts` has its web page. */

import Database from "better-sqlite3";
import { ApiError, Client, Inbox } from "settlehook";

export const db = new Database("studio.db");
export const client = new Client(process.env.SETTLEHOOK_URL ?? "", process.env.SETTLEHOOK_TOKEN ?? "");
export const inbox = new Inbox(() => new Database(db.name));

db.exec(`
  create table if not exists jobs (id text primary key, source text, prompt text, state text, detail text);
  create table if not exists credits (job text primary key, amount integer not null);
  insert or ignore into credits values ('welcome', 10);
`);
await inbox.install();

const SET_JOB = "update jobs set state = ?, detail = ? where id = ?";
const ADD_CREDITS = "update credits set amount = amount + ? where job = ?";
const isFree = (state: string | null): number => Number(state === "failed" || state === "canceled");

inbox.onOutcome((tx, { requestId, state, previous, result }) => {
  // Replicate deletes its files after an hour, and DashScope after a day. A real studio queues a copy here.
  tx.prepare(SET_JOB).run(state, result?.output?.[0] ?? result?.results?.[0]?.url ?? "", requestId);
  tx.prepare(ADD_CREDITS).run(isFree(state) - isFree(previous), requestId);
});

inbox.onRejected((tx, { requestId, error }) => {
  tx.prepare(SET_JOB).run("rejected", error.message, requestId);
  tx.prepare(ADD_CREDITS).run(1, requestId);
});

// The job may be running, so its credit stays spent until an outcome comes.
inbox.onUnknown((tx, { requestId }) => tx.prepare(SET_JOB).run("unknown", "", requestId));

inbox.onProgress((tx, { requestId, state, result }) => {
  const percentage = String(result?.logs).match(/\d+%/g)?.at(-1);
  tx.prepare(SET_JOB).run(state, percentage ?? "", requestId);
});

export function balance(): number {
  return db.prepare("select sum(amount) from credits").pluck().get() as number;
}

/** The job, its charge and its submission exist together or not at all. A form that is sent twice charges once. */
export const startJob = db.transaction((id: string, source: string, prompt: string): void => {
  if (balance() < 1 || db.prepare("insert or ignore into credits values (?, -1)").run(id).changes === 0) return;
  db.prepare("insert into jobs values (?, ?, ?, 'queued', '')").run(id, source, prompt);
  const model = source === "dashscope" ? { model: "wanx2.1-t2i-turbo" } : {};
  void inbox.submit(db, source, id, { ...model, input: { prompt } }, { deadline: "1h" });
});

/** This returns no credit, because the job can still succeed. Its outcome decides. */
export async function cancelJob(source: string, id: string): Promise<void> {
  try {
    await inbox.relay(client);
    const { taskId } = await client.getRequest(source, id, { waitMs: 10_000 });
    if (taskId) await client.cancel(source, taskId);
  } catch (error) {
    if (!(error instanceof ApiError && error.code === "already_settled")) throw error;
  }
}
