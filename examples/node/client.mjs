// Registers a task with settlehook, and acts once on each revision of its outcome.
//
//   npm install standardwebhooks
//   SHOP_TOKEN=... SHOP_NOTIFY_SECRET=whsec_... node client.mjs T-1

import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";

/** @typedef {{ source: string, taskId: string, state: string, revision: number }} Task */

const api = process.env.SETTLEHOOK_URL ?? "http://127.0.0.1:8081";
const webhook = new Webhook(process.env.SHOP_NOTIFY_SECRET ?? "");

/**
 * In a real application this is a column, written in the same transaction as the work.
 * @type {Map<string, number>}
 */
const revisions = new Map();

/** @param {string} taskId */
async function register(taskId) {
  const response = await fetch(`${api}/v1/tasks/exports/${encodeURIComponent(taskId)}`, {
    method: "PUT",
    headers: { authorization: `Bearer ${process.env.SHOP_TOKEN}` },
    body: JSON.stringify({ metadata: { order: 17 } }),
  });
  if (!response.ok) throw new Error(await response.text());
  console.log("registered");
}

/**
 * A redelivery repeats a revision, and a correction can overtake what it corrects.
 * @param {Task} task
 */
function apply(task) {
  const key = `${task.source}/${task.taskId}`;
  if (task.revision > (revisions.get(key) ?? 0)) {
    revisions.set(key, task.revision);
    console.log(`revision ${task.revision}: ${task.state}`);
  } else {
    console.log(`revision ${task.revision}: known already`);
  }
}

const server = createServer(async (request, response) => {
  let message;
  try {
    const headers = /** @type {Record<string, string>} */ (request.headers);
    message = /** @type {{ type: string, data: Task }} */ (webhook.verify(await text(request), headers));
  } catch {
    // After a 401 settlehook keeps the notification, in case our secret is the wrong one.
    response.writeHead(401).end();
    return;
  }
  if (message.type === "task.settled" || message.type === "task.corrected") apply(message.data);
  response.writeHead(204).end();
});

await once(server.listen(Number(process.env.PORT ?? 3000), "127.0.0.1"), "listening");
await register(process.argv[2]);
