/** The pull loop. */

import { setTimeout } from "node:timers/promises";
import type { Client } from "./client.js";
import type { Delivery, Message } from "./types.js";

export type Log = (text: string, error: unknown) => void;

/** The pull waits no longer than this, so that a worker stops promptly. */
const WAIT_MS = 2000;

export function describe(error: unknown): string {
  const text = String(error).slice(0, 512);
  return text.replace(/[\p{Cc}\p{Cs}]/gu, " ");
}

/** Ends early, and without an error, when the signal comes. */
const sleep = (ms: number, signal: AbortSignal): Promise<void> =>
  setTimeout(ms, undefined, { signal }).catch(() => {});

/** Repeats a step until the signal, and waits longer after each failure in a row. */
export async function repeat(step: () => Promise<unknown>, gapMs: number, stop: AbortSignal, log: Log): Promise<void> {
  let failures = 0;
  while (!stop.aborted) {
    try {
      await step();
      failures = 0;
    } catch (error) {
      failures += 1;
      log("trying again after", describe(error));
    }
    await sleep(failures ? Math.min(100 * 2 ** failures, 2000) : gapMs, stop);
  }
}

export class Worker {
  constructor(
    private readonly client: Client,
    private readonly process: (message: Message) => Promise<unknown>,
    private readonly databaseIsUp: () => Promise<boolean>,
    private readonly stop: AbortSignal,
    private readonly log: Log,
  ) {}

  async takeBatch(): Promise<void> {
    const held = await this.client.pull({ waitMs: WAIT_MS });
    if (!held[0]) return;
    const receipts = (): string[] => held.map((item) => item.receipt);
    // The bounds keep a clock that is wrong from making the gap useless.
    const gapMs = Math.min(Math.max((Date.parse(held[0].leasedUntil) - Date.now()) / 3, 100), 2000);
    // A lease that runs out only brings a repeat, which the inbox drops.
    const extending = setInterval(() => this.client.extend(receipts()).catch(() => {}), gapMs);
    try {
      while (held[0] && !this.stop.aborted) {
        if (await this.answer(held[0])) held.shift();
      }
      if (held[0]) await this.client.nack(receipts(), "the worker stopped", "0s");
    } finally {
      clearInterval(extending);
    }
  }

  /** Gives false while the database is down, so that an outage uses up no attempts. */
  private async answer(item: Delivery): Promise<boolean> {
    try {
      await this.process(item.body);
    } catch (error) {
      if (!(await this.databaseIsUp())) {
        this.log("waiting for the database after", describe(error));
        await sleep(1000, this.stop);
        return false;
      }
      this.log(`the handler failed for the notification ${item.id}`, error);
      await this.client.nack([item.receipt], describe(error));
      return true;
    }
    await this.client.ack([item.receipt]);
    return true;
  }
}
