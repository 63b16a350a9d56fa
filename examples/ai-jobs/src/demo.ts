/** Starts settlehook, the stand-in providers and the studio. Their data lasts until Ctrl-C. */

import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { copyFileSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as standIn from "./stand-in.js";
import { serve } from "./web.js";

async function freeAddress(): Promise<string> {
  const { address, server } = await serve(() => ({ status: 404 }));
  await once(server.close(), "close");
  return address;
}

const { env } = process;
const secrets = ["REPLICATE_WEBHOOK_SECRET", "REPLICATE_AUTHORIZATION", "DASHSCOPE_AUTHORIZATION"];
for (const name of ["OPS_TOKEN", "SETTLEHOOK_TOKEN", ...secrets]) env[name] = randomBytes(24).toString("hex");
env.STAND_IN_URL = `http://${(await serve(standIn.route)).address}`;
env.HOOKS_ADDRESS = await freeAddress();
env.API_ADDRESS = await freeAddress();
env.REPLICATE_HOOK_URL = `http://${env.HOOKS_ADDRESS}/hooks/replicate`;
env.SETTLEHOOK_URL = `http://${env.API_ADDRESS}`;

const folder = mkdtempSync(join(tmpdir(), "studio-"));
copyFileSync(new URL("../settlehook.toml", import.meta.url), join(folder, "settlehook.toml"));
process.chdir(folder);
const server = spawn("settlehook", ["serve", "--config", "settlehook.toml"], { stdio: ["ignore", "pipe", "inherit"] });
const ended = once(server, "exit");
await Promise.race([once(server.stdout, "data"), ended]);
if (server.exitCode !== null) throw new Error("settlehook did not start");

try {
  // These read their settings when they are imported.
  const { client, inbox } = await import("./jobs.js");
  const { route } = await import("./pages.js");
  console.log(`The studio is at http://${(await serve(route)).address}\nThe console's token is ${env.OPS_TOKEN}`);
  await inbox.run(client);
} finally {
  server.kill();
  await ended;
  rmSync(folder, { recursive: true });
}
process.exit();
