/** Messages for testing your handlers without a server. Pass them to `Inbox.process` or `Inbox.handle`. */

import { Webhook } from "standardwebhooks";
import type { Json, Message, Outcome } from "./types.js";

type Data = Record<string, Json>;

let latest = Date.now();

/** A notification of any type. Each one is later than the one before. */
export function message(type: string, data: Data): Message {
  return { type, timestamp: new Date(++latest).toISOString(), data: { source: "test", revision: 0, ...data } };
}

/** A `task.settled`, or from revision 2 a `task.corrected`. */
export function outcome(taskId: string, state: Outcome["state"], { revision = 1, ...data }: Data = {}): Message {
  return message(revision === 1 ? "task.settled" : "task.corrected", { taskId, state, revision, ...data });
}

export function rejected(requestId: string, data: Data = {}): Message {
  return message("request.rejected", { requestId, state: "rejected", revision: 1, ...data });
}

export function event(eventId: string, eventType: string, payload: Json, data: Data = {}): Message {
  return message("event.received", { eventId, eventType, payload, ...data });
}

/** The body and the headers of a push, for testing your HTTP route. */
export function signed(content: Message, secret: string): { body: Buffer; headers: Record<string, string> } {
  const [body, id, at] = [JSON.stringify(content), `msg_${++latest}`, new Date()];
  const headers = {
    "webhook-id": id,
    "webhook-timestamp": String(Math.floor(at.getTime() / 1000)),
    "webhook-signature": new Webhook(secret).sign(id, at, body),
  };
  return { body: Buffer.from(body), headers };
}
