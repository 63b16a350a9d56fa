/** The calls of settlehook's `/v1` API. */

import { setTimeout as sleep } from "node:timers/promises";
import type * as api from "./types.js";

/** The base of this library's errors. */
export class SettlehookError extends Error {
  override name = this.constructor.name;
}

/** The server refused a call. `code` is stable, and `detail` is for people. */
export class ApiError extends SettlehookError {
  constructor(
    readonly status: number,
    readonly code: string,
    readonly detail: string,
  ) {
    super(`${status} ${code}: ${detail}`);
  }
}

/** No answer came in time. The call may have taken effect, and repeating it is safe. */
export class Unavailable extends SettlehookError {}

/** Throws for an id that can't be a part of a path: `fetch` would read `..` as a step up. */
export function checkId(id: string): string {
  if (/^\.{0,2}$/.test(id) || id.includes("\0")) {
    throw new RangeError(`${JSON.stringify(id)} can't be a source or an id`);
  }
  return encodeURIComponent(id);
}

/** Throws for a number that JSON would silently turn into null. */
export function encode(body: object): string {
  return JSON.stringify(body, (name, value: unknown) => {
    if (typeof value === "number" && !Number.isFinite(value)) throw new RangeError(`${name} is ${value}`);
    return value;
  });
}

const path = (...segments: string[]): string => `/v1/${segments.map(String).map(checkId).join("/")}`;
const duration = (ms: number): string => `${Math.round(ms)}ms`;

/** A 503 or a lost connection is retried for `retryForMs`. */
export class Client {
  readonly #url: string;
  readonly #token: string;
  readonly #timeoutMs: number;
  readonly #retryForMs: number;

  constructor(url: string, token: string, { timeoutMs = 10_000, retryForMs = 10_000 } = {}) {
    if (!/^https?:\/\/./.test(url)) throw new RangeError("the URL has to look like http://127.0.0.1:8081");
    // The error that fetch has for a bad header would repeat the token.
    this.#token = token.trim();
    if (/\p{Cc}/u.test(this.#token)) throw new RangeError("the token holds a control character");
    this.#url = url.replace(/\/$/, "");
    this.#timeoutMs = timeoutMs;
    this.#retryForMs = retryForMs;
  }

  /** Tells settlehook about a task that you have created at the provider. */
  async register(source: string, taskId: string, fields: api.RegisterFields = {}): Promise<api.Task> {
    return this.#call("PUT", path("tasks", source, taskId), fields);
  }

  /** Has settlehook create a task, and waits up to `waitMs` for the provider's answer. */
  async submit(
    source: string,
    requestId: string,
    params: api.Json,
    { waitMs = 0, ...fields }: api.SubmitFields & { waitMs?: number } = {},
  ): Promise<api.Request> {
    const url = `${path("requests", source, requestId)}?wait=${duration(waitMs)}`;
    return this.#call("PUT", url, { params, ...fields }, waitMs);
  }

  async getRequest(source: string, requestId: string, { waitMs = 0 } = {}): Promise<api.Request> {
    return this.#call("GET", `${path("requests", source, requestId)}?wait=${duration(waitMs)}`, undefined, waitMs);
  }

  async get(source: string, taskId: string): Promise<api.Task> {
    return this.#call("GET", path("tasks", source, taskId));
  }

  /** Gives the task once it has settled, or as it is after `timeoutMs`. */
  async wait(source: string, taskId: string, { timeoutMs = 30_000 } = {}): Promise<api.Task> {
    const end = performance.now() + timeoutMs;
    for (;;) {
      const waitMs = Math.min(Math.max(end - performance.now(), 0), 60_000);
      const url = `${path("tasks", source, taskId)}?wait=${duration(waitMs)}`;
      const task: api.Task = await this.#call("GET", url, undefined, waitMs);
      if (task.revision > 0 || performance.now() >= end) return task;
    }
  }

  /** Asks the provider to stop. The task can still succeed, so wait for its outcome. */
  async cancel(source: string, taskId: string): Promise<api.Task> {
    return this.#call("POST", path("tasks", source, taskId, "cancel"));
  }

  /** Reports what your own query of the provider found. */
  async observe(source: string, taskId: string, found: api.Observation): Promise<api.Observed> {
    return this.#call("POST", path("tasks", source, taskId, "observations"), found);
  }

  /** Makes the source `TEMPLATE.ID`, or replaces its values. */
  async putSource(name: string, values: Record<string, string | string[]>): Promise<api.Source> {
    return this.#call("PUT", path("sources", name), { values });
  }

  async getSource(name: string): Promise<api.Source> {
    return this.#call("GET", path("sources", name));
  }

  async *listSources(template: string): AsyncGenerator<api.Source> {
    const query = new URLSearchParams({ template });
    for (;;) {
      const page = await this.#call("GET", `${path("sources")}?${query}`);
      yield* page.items;
      if (page.next === null) return;
      query.set("cursor", page.next);
    }
  }

  async deleteSource(name: string): Promise<void> {
    await this.#call("DELETE", path("sources", name));
  }

  /** Leases notifications. `Inbox.run` makes this call and the next three for you. */
  async pull({ limit = 10, waitMs = 0 } = {}): Promise<api.Delivery[]> {
    const body = encode({ max: limit, wait: duration(waitMs) });
    return (await this.#once("POST", path("notifications", "receive"), body, this.#timeoutMs + waitMs)).items;
  }

  async ack(receipts: string[]): Promise<void> {
    await this.#call("POST", path("notifications", "ack"), { receipts });
  }

  async nack(receipts: string[], reason: string, delay?: string): Promise<void> {
    await this.#call("POST", path("notifications", "nack"), { receipts, reason, delay });
  }

  async extend(receipts: string[]): Promise<void> {
    await this.#once("POST", path("notifications", "extend"), encode({ receipts }), this.#timeoutMs);
  }

  /** Makes one attempt at a call from the outbox. */
  async sendQueued(call: api.Call, timeoutMs: number): Promise<void> {
    const resource = call.call === "submit" ? "requests" : "tasks";
    await this.#once("PUT", path(resource, call.source, call.id), call.body, timeoutMs);
  }

  async #call(method: string, url: string, body?: object, waitMs = 0): Promise<api.Json> {
    const end = performance.now() + this.#retryForMs;
    for (let gap = 100; ; gap = Math.min(2 * gap, 2000)) {
      try {
        return await this.#once(method, url, body && encode(body), this.#timeoutMs + waitMs);
      } catch (error) {
        if (!(error instanceof Unavailable) || performance.now() + gap > end) throw error;
      }
      await sleep(gap * (0.5 + Math.random() / 2));
    }
  }

  async #once(method: string, url: string, body: string | undefined, timeoutMs: number): Promise<api.Json> {
    const headers = { authorization: `Bearer ${this.#token}`, "content-type": "application/json" };
    const signal = AbortSignal.timeout(Math.ceil(timeoutMs));
    let response: Response, text: string;
    try {
      response = await fetch(this.#url + url, { method, headers, body, signal, redirect: "manual" });
      text = await response.text();
    } catch (error) {
      throw new Unavailable(`settlehook did not answer: ${(error as Error).cause ?? error}`, { cause: error });
    }
    if (response.ok) return text ? JSON.parse(text) : undefined;
    const isProblem = response.headers.get("content-type") === "application/problem+json";
    const { code = "http", detail = response.statusText } = isProblem ? JSON.parse(text) : {};
    const refusal = new ApiError(response.status, code, detail);
    // A proxy answers 502 or 504 for a connection that it has lost.
    throw [502, 503, 504].includes(response.status) ? new Unavailable(refusal.message) : refusal;
  }
}
