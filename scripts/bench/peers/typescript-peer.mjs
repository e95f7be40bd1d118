// The benchmark's peer on the official TypeScript SDK. `src/site.rs` says what a peer does.

import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { Server } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";

const list = JSON.parse(readFileSync("tools.json", "utf8"));
const scripts = JSON.parse(readFileSync("scripts.json", "utf8"));
// Copied once, as Node would otherwise read `process.env` again for each child.
const env = { ...process.env };

serveStdio(() => {
  const server = new Server({ name: "peer", version: "1" }, { capabilities: { tools: {} } });
  server.setRequestHandler("tools/list", () => list);
  server.setRequestHandler("tools/call", ({ params }) => {
    const values = Object.values(params.arguments ?? {}).map(String);
    const { stdout, status } = spawnSync("bash", ["-c", scripts[params.name], "bash", ...values], {
      encoding: "utf8",
      env,
      maxBuffer: Infinity,
      stdio: ["ignore", "pipe", "pipe"],
    });
    return { content: [{ type: "text", text: stdout }], isError: status !== 0 };
  });
  return server;
});
