/** What the server answers, and what handlers are given. */

/** A provider's or an application's own JSON, whose shape only the application knows. */
// oxlint-disable-next-line no-explicit-any
export type Json = any;

/** A notification, as it is pushed or pulled. */
export interface Message {
  type: string;
  timestamp: string;
  data: Json;
}

/** A job that a provider runs. */
export interface Task {
  source: string;
  taskId: string;
  kind: string | null;
  reference: string | null;
  requestId: string | null;
  metadata: Json;
  state: "pending" | "running" | "unknown" | "succeeded" | "failed" | "canceled";
  result: Json;
  error: Json;
  revision: number;
}

/** How a task ended. */
export interface Outcome extends Task {
  state: "succeeded" | "failed" | "canceled";
  /** The state that this handler last committed for the task. */
  previous: Outcome["state"] | null;
}

/** An open task. `result` and `error` are what the provider last reported. */
export interface Progress extends Task {
  providerStatus: string | null;
}

/** A request or a queued call that was rejected, or a request or task whose outcome is unknown. */
export interface Notice {
  source: string;
  taskId: string | null;
  requestId: string | null;
  reference: string | null;
  metadata: Json;
  /** For a queued call that settlehook itself refused, this has a `code` beside its `message`. */
  error: Json;
}

/** A provider's event that was forwarded. */
export interface Event {
  source: string;
  eventId: string;
  eventType: string | null;
  owner: string | null;
  relatedId?: string;
  payload: Json;
}

/** A submission. */
export interface Request {
  source: string;
  requestId: string;
  reference: string | null;
  state: "submitting" | "accepted" | "rejected" | "unknown";
  revision: number;
  taskId: string | null;
  answer: Json;
  error: Json;
}

export interface Observation {
  status: string;
  result?: Json;
  error?: Json;
  occurredAt?: string;
}

/** What the server made of an observation, such as `applied` or `conflict`. */
export interface Observed {
  outcome: string;
  state: Task["state"] | null;
  conflictId?: string;
}

/** A source that was made from a template. */
export interface Source {
  name: string;
  template: string;
  createdAt: string;
  updatedAt: string;
  error: string | null;
}

/** A notification that a worker has leased. */
export interface Delivery {
  id: string;
  receipt: string;
  leasedUntil: string;
  body: Message;
}

/** A call that is queued, or that settlehook has refused for good. */
export interface Call {
  key: string;
  call: "submit" | "register";
  source: string;
  id: string;
  body: string;
  state: "queued" | "rejected";
  reason: string | null;
  attempts: number;
}

export interface SubmitFields {
  owner?: string;
  kind?: string;
  reference?: string;
  metadata?: Json;
  deadline?: string;
  expect?: Record<string, Json>;
}

export interface RegisterFields extends SubmitFields {
  requestId?: string;
}
