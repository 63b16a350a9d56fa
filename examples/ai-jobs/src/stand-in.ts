/** As much of Replicate and DashScope as the studio uses. It sends every callback twice. */

import { randomUUID } from "node:crypto";
import { Webhook } from "standardwebhooks";
import type { Answer, Route } from "./web.js";

interface Job {
  id: string;
  prompt: string;
  webhook?: string;
  status: "starting" | "processing" | "succeeded" | "failed" | "canceled";
  percent: number;
}

const jobs = new Map<string, Job>();
const isOpen = ({ status }: Job): boolean => status === "starting" || status === "processing";
const json = (status: number, body: object): Answer => ({ status, body: JSON.stringify(body) });

function asPrediction({ id, status, percent }: Job): object {
  return { id, status, logs: `${percent}%|`, output: status === "succeeded" ? [`${id}.png`] : null };
}

function asTask({ id, status }: Job): object {
  const word = status === "starting" ? "pending" : status === "processing" ? "running" : status;
  const results = status === "succeeded" ? [{ url: `${id}.png` }] : undefined;
  return { output: { task_id: id, task_status: word.toUpperCase(), results } };
}

function change(job: Job, status: Job["status"]): void {
  job.status = status;
  if (!job.webhook) return;
  const [id, at, body] = [randomUUID(), new Date(), JSON.stringify(asPrediction(job))];
  const headers = {
    "webhook-id": id,
    "webhook-timestamp": String(Math.floor(at.getTime() / 1000)),
    "webhook-signature": new Webhook(process.env.REPLICATE_WEBHOOK_SECRET ?? "").sign(id, at, body),
  };
  // A callback that is lost does no harm, because settlehook polls.
  for (const url of [job.webhook, job.webhook]) fetch(url, { method: "POST", headers, body }).catch(() => {});
}

setInterval(() => {
  for (const job of [...jobs.values()].filter(isOpen)) {
    // DashScope can only cancel a job that has not begun.
    if (job.prompt.includes("stall") && (!job.webhook || job.percent === 50)) continue;
    job.percent += 25;
    change(job, job.percent < 100 ? "processing" : job.prompt.includes("fail") ? "failed" : "succeeded");
  }
}, 700).unref();

export const route: Route = (method, path, body) => {
  const isDashScope = path.startsWith("/api/");
  const show = isDashScope ? asTask : asPrediction;
  const known = jobs.get(/job-\d+/.exec(path)?.[0] ?? "");
  if (known) {
    const canStop = isDashScope ? known.status === "starting" : isOpen(known);
    if (method === "POST" && !canStop) return json(400, { message: "It is too late to cancel." });
    if (method === "POST") change(known, "canceled");
    return json(200, show(known));
  }
  if (method !== "POST") return json(404, {});
  const { input, webhook } = JSON.parse(body);
  if (input.prompt.includes("reject")) return json(422, { message: "The prompt is not allowed." });
  const job: Job = { id: `job-${jobs.size + 1}`, prompt: input.prompt, webhook, status: "starting", percent: 0 };
  jobs.set(job.id, job);
  return json(200, show(job));
};
