/** The studio's page, and its buttons. */

import { randomUUID } from "node:crypto";
import { balance, cancelJob, db, startJob } from "./jobs.js";
import { escape, type Answer, type Route } from "./web.js";

type Job = Record<"id" | "source" | "prompt" | "state" | "detail", string>;

const STYLE = "body{font:16px system-ui}td,th{padding:.3rem 1rem;text-align:left}iframe{width:100%;height:70vh;border:0}";

function page(body: string): Answer {
  const headers = { "content-type": "text/html; charset=utf-8" };
  return { status: 200, headers, body: `<!doctype html><title>The studio</title><style>${STYLE}</style>${body}` };
}

function row({ id, source, prompt, state, detail }: Job): string {
  const cancel = `<form method=post action="/cancel/${source}/${id}" target=_top><button>Cancel</button></form>`;
  const cells = [source, prompt, state, detail].map((cell) => `<td>${escape(cell)}`).join("");
  return `<tr>${cells}<td>${["queued", "pending", "running"].includes(state) ? cancel : ""}`;
}

export const route: Route = async (method, path, body) => {
  const [, action, source = "", id = ""] = /^\/(start|cancel)\/(replicate|dashscope)\/([\w-]+)$/.exec(path) ?? [];
  if (method === "POST" && action) {
    if (action === "start") startJob(id, source, new URLSearchParams(body).get("prompt") ?? "");
    else await cancelJob(source, id);
    return { status: 303, headers: { location: "/" } };
  }
  if (path === "/jobs") {
    const jobs = db.prepare("select * from jobs order by rowid desc").all() as Job[];
    return page(`<meta http-equiv=refresh content=1><p>${balance()} credits</p><table>${jobs.map(row).join("")}</table>`);
  }
  const start = (at: string): string => `<button formaction="/start/${at}/${randomUUID()}">Make it at ${at}</button>`;
  return page(`<h1>The studio</h1>
    <form method=post><input name=prompt aria-label=Prompt value="a lighthouse"> ${start("replicate")} ${start("dashscope")}</form>
    <p>A prompt with "fail" fails, one with "reject" is refused, and one with "stall" runs until you cancel it.
    <a href="${process.env.SETTLEHOOK_URL}/console">settlehook's console</a></p><iframe title=Jobs src=/jobs></iframe>`);
};
