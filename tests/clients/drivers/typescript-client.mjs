// Works the official TypeScript clients for the tests. `../driver.rs` describes the exchange.
// Usage: typescript-client.mjs MAJOR_VERSION SETUP

import { createInterface } from "node:readline";

const { modern, ...server } = JSON.parse(process.argv[3]);
const info = { name: "tests", version: "1" };
const listChanged = {
  tools: { autoRefresh: false, debounceMs: 0, onChanged: () => report("changed") },
};

/**
 * @typedef {{name: string, arguments: Record<string, unknown>}} Call
 * @typedef {{signal: AbortSignal, onprogress: (step: object) => void}} CallOptions
 */

async function connectVersion1() {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
  const client = new Client(info, { listChanged });
  client.onerror = reportFault;
  // This version tells only its transport which revision was agreed.
  let revision;
  const setProtocolVersion = (/** @type {string} */ agreed) => {
    revision = agreed;
  };
  await client.connect(Object.assign(new StdioClientTransport(server), { setProtocolVersion }));
  /** @type {(call: Call, options: CallOptions) => Promise<unknown>} */
  const callTool = (call, options) => client.callTool(call, undefined, options);
  return { client, revision, callTool };
}

async function connectVersion2() {
  const { Client } = await import("@modelcontextprotocol/client");
  const { StdioClientTransport } = await import("@modelcontextprotocol/client/stdio");
  const client = new Client(info, {
    listChanged,
    versionNegotiation: { mode: modern ? "auto" : "legacy" },
  });
  client.onerror = reportFault;
  await client.connect(new StdioClientTransport(server));
  /** @type {(call: Call, options: CallOptions) => Promise<unknown>} */
  const callTool = (call, options) => client.callTool(call, options);
  return { client, revision: client.getNegotiatedProtocolVersion(), callTool };
}

/** @param {string} event @param {unknown} detail */
function report(event, detail = null) {
  console.log(JSON.stringify([event, detail]));
}

/** The client objects here to bad messages, and to progress or replies that come too late.
 * @param {Error} error */
function reportFault(error) {
  report("fault", error.message);
}

const connect = process.argv[2] === "1" ? connectVersion1 : connectVersion2;
const { client, revision, callTool } = await connect();
report("connected", revision);

let lastCall = new AbortController();
for await (const line of createInterface({ input: process.stdin })) {
  const [order, params] = JSON.parse(line);
  if (order === "list") {
    report("tools", (await client.listTools()).tools);
  } else if (order === "call") {
    lastCall = new AbortController();
    const { signal } = lastCall;
    callTool(params, { signal, onprogress: (step) => report("progress", step) }).then(
      (result) => report("result", result),
      (error) =>
        signal.aborted ? report("cancelled") : report("refused", error.code ?? `${error}`),
    );
  } else if (order === "cancel") {
    lastCall.abort();
  } else {
    throw new Error(`unknown order: ${order}`);
  }
}
await client.close();
report("closed");
