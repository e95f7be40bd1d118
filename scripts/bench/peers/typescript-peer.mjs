// The benchmark's peer on the official TypeScript SDK. `src/site.rs` says what a peer does.

import { spawn, spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import {
  createMcpHandler,
  Server,
  WebStandardStreamableHTTPServerTransport,
} from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";

const list = JSON.parse(readFileSync("tools.json", "utf8"));
const commands = JSON.parse(readFileSync("commands.json", "utf8"));
// Copied once, as Node would otherwise read `process.env` again for each child.
const env = { ...process.env };
// Each reply that waits for room in the pipe adds a listener.
process.stdout.setMaxListeners(0);

/** @type {(program: string, args: string[]) => Promise<{stdout: string, status: number | null}>} */
const run = async (program, args) => {
  /** @type {["ignore", "pipe", "pipe"]} */
  const stdio = ["ignore", "pipe", "pipe"];
  if (!env.PEER_OVERLAP) {
    return spawnSync(program, args, { encoding: "utf8", env, maxBuffer: Infinity, stdio });
  }
  const child = spawn(program, args, { env, stdio });
  let stdout = "";
  child.stdout.setEncoding("utf8").on("data", (text) => {
    stdout += text;
  });
  return new Promise((resolve) => child.on("close", (status) => resolve({ stdout, status })));
};

function createServer() {
  const server = new Server({ name: "peer", version: "1" }, { capabilities: { tools: {} } });
  server.setRequestHandler("tools/list", () => list);
  server.setRequestHandler("tools/call", async ({ params: { name, arguments: given = {} } }) => {
    const { argv, takesJson, structured } = commands[name];
    const values = takesJson ? [JSON.stringify(given)] : Object.values(given).map(String);
    const { stdout, status } = await run(argv[0], [...argv.slice(1), ...values]);
    return {
      content: [{ type: "text", text: stdout }],
      isError: status !== 0,
      ...(structured && { structuredContent: JSON.parse(stdout) }),
    };
  });
  return server;
}

async function serveHttp() {
  // Imported here, so that it adds nothing to a start on stdio.
  const { serve } = await import("@hono/node-server");
  const modern = createMcpHandler(createServer, { legacy: "reject" });
  // The handler's own fallback for older clients builds a server and a stream for each request.
  const sessions = new Map();
  const openSession = async () => {
    const id = crypto.randomUUID();
    const options = { sessionIdGenerator: () => id, enableJsonResponse: true };
    const transport = new WebStandardStreamableHTTPServerTransport(options);
    sessions.set(id, transport);
    await createServer().connect(transport);
    return transport;
  };
  /** @param {Request} request */
  const fetch = async (request) => {
    if (request.headers.has("mcp-method")) return modern.fetch(request);
    const session = sessions.get(request.headers.get("mcp-session-id")) ?? (await openSession());
    return session.handleRequest(request);
  };
  serve({ fetch, hostname: "127.0.0.1", port: 0, serverOptions: { keepAliveTimeout: 60_000 } });
}

if (process.argv.includes("--http")) await serveHttp();
else serveStdio(createServer);
