// Passes each POST to one stdio server, and returns its reply. It checks no headers.
// The gateway starts a server for each request of 2026-07-28, so it loses every task.
//
// Usage: bridge.mjs SERVER_COMMAND PORT
import { spawn } from "node:child_process";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";

const [command, port] = process.argv.slice(2);
const server = spawn(command, { shell: true, stdio: ["pipe", "pipe", "inherit"] });
server.on("exit", () => process.exit(1));

// Clients reuse ids, so each request goes out under its index here.
const waiting = [];
createInterface(server.stdout).on("line", (line) => {
  const message = JSON.parse(line);
  if (!message.method) waiting[message.id](message);
});

createServer(async (request, response) => {
  const message = await json(request);
  const answer = (reply) => {
    const status = { "-32601": 404, "-32021": 400 }[reply.error?.code] ?? 200;
    response.writeHead(status, { "Content-Type": "application/json" });
    response.end(JSON.stringify({ ...reply, id: message.id }));
  };
  server.stdin.write(`${JSON.stringify({ ...message, id: waiting.push(answer) - 1 })}\n`);
}).listen(port, "127.0.0.1", () => console.log(`Listening on port ${port}`));
