/** A very small web framework, so that the example needs no other. */

import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";

export interface Answer {
  status: number;
  body?: string;
  headers?: Record<string, string>;
}

export type Route = (method: string, path: string, body: string) => Answer | Promise<Answer>;

export const escape = (value: string): string => value.replace(/[&<>"']/g, (sign) => `&#${sign.charCodeAt(0)};`);

/** Serves on a free port of this machine. */
export async function serve(route: Route): Promise<{ address: string; server: Server }> {
  const server = createServer(async (request, response) => {
    try {
      const { status, body, headers } = await route(request.method ?? "", request.url ?? "", await text(request));
      response.writeHead(status, headers).end(body);
    } catch (error) {
      response.writeHead(500, { "content-type": "text/plain" }).end(String(error));
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { address: `127.0.0.1:${(server.address() as AddressInfo).port}`, server };
}
