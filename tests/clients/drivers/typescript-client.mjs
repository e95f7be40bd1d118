// Works the official TypeScript clients for the tests. `../driver.rs` describes the exchange.
// Usage: typescript-client.mjs MAJOR_VERSION SETUP

import { createInterface } from "node:readline";

const { modern, forms, url, token, ...server } = JSON.parse(process.argv[3]);
const http = { requestInit: { headers: { Authorization: `Bearer ${token}` } } };
const info = { name: "tests", version: "1" };
const capabilities = forms ? { elicitation: { form: {} } } : {};
const listChanged = {
  tools: { autoRefresh: false, debounceMs: 0, onChanged: () => report("changed") },
};

/**
 * @typedef {{name: string, arguments: Record<string, unknown>}} Call
 * @typedef {{signal: AbortSignal, onprogress?: (step: object) => void}} CallOptions
 * @typedef {{action: "accept" | "decline" | "cancel", content?: Record<string, string>}} Answer
 */

/** @type {((answer: Answer) => void)[]} */
const openQuestions = [];

async function connectVersion1() {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
  const { StreamableHTTPClientTransport } = await import(
    "@modelcontextprotocol/sdk/client/streamableHttp.js"
  );
  const { ElicitRequestSchema } = await import("@modelcontextprotocol/sdk/types.js");
  const client = new Client(info, { capabilities, listChanged });
  if (forms) client.setRequestHandler(ElicitRequestSchema, ask);
  client.onerror = reportFault;
  // This version tells only its transport which revision was agreed.
  const transport = url
    ? new StreamableHTTPClientTransport(new URL(url), http)
    : Object.assign(new StdioClientTransport(server), {
        protocolVersion: "",
        setProtocolVersion(/** @type {string} */ agreed) {
          this.protocolVersion = agreed;
        },
      });
  await client.connect(transport);
  /** @type {(call: Call, options: CallOptions) => Promise<unknown>} */
  const callTool = (call, options) => client.callTool(call, undefined, options);
  return { client, revision: transport.protocolVersion, callTool };
}

async function connectVersion2() {
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  const { StdioClientTransport } = await import("@modelcontextprotocol/client/stdio");
  const client = new Client(info, {
    capabilities,
    listChanged,
    versionNegotiation: { mode: modern ? "auto" : "legacy" },
  });
  if (forms) client.setRequestHandler("elicitation/create", ask);
  client.onerror = reportFault;
  await client.connect(
    url ? new StreamableHTTPClientTransport(new URL(url), http) : new StdioClientTransport(server),
  );
  /** @type {(call: Call, options: CallOptions) => Promise<unknown>} */
  const callTool = (call, options) => client.callTool(call, options);
  return { client, revision: client.getNegotiatedProtocolVersion(), callTool };
}

/** @param {{params: unknown}} question @returns {Promise<Answer>} */
function ask(question) {
  report("asked", question.params);
  return new Promise((resolve) => openQuestions.push(resolve));
}

/** @param {Promise<unknown>} request @param {AbortSignal} [signal] */
function reportOutcome(request, signal) {
  request.then(
    (result) => report("result", result),
    (error) =>
      signal?.aborted ? report("cancelled") : report("refused", error.code ?? `${error}`),
  );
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
    // Version 2 reports each round of questions as progress of its own.
    const onprogress = forms ? undefined : (/** @type {object} */ step) => report("progress", step);
    reportOutcome(callTool(params, { signal, onprogress }), signal);
  } else if (order === "cancel") {
    lastCall.abort();
  } else if (order === "read") {
    reportOutcome(client.readResource(params));
  } else if (order === "prompt") {
    reportOutcome(client.getPrompt(params));
  } else if (order === "complete") {
    reportOutcome(client.complete(params));
  } else if (order === "templates") {
    reportOutcome(client.listResourceTemplates());
  } else if (order === "prompts") {
    reportOutcome(client.listPrompts());
  } else if (order === "answer") {
    openQuestions.shift()?.(params);
  } else {
    throw new Error(`unknown order: ${order}`);
  }
}
// Version 1 reports it as an error that it has aborted its own GET stream.
if (url) client.onerror = undefined;
await client.close();
report("closed");
