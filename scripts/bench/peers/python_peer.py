"""The benchmark's peer on the official Python SDK. `src/site.rs` says what a peer does."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

LIST = types.ListToolsResult.model_validate_json(Path("tools.json").read_bytes())
COMMANDS = json.loads(Path("commands.json").read_bytes())
OVERLAP = "PEER_OVERLAP" in os.environ


async def list_tools(
    _context: ServerRequestContext, _params: types.PaginatedRequestParams | None
) -> types.ListToolsResult:
    return LIST


def run(argv: list[str]) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=False)


async def call_tool(
    _context: ServerRequestContext, call: types.CallToolRequestParams
) -> types.CallToolResult:
    command = COMMANDS[call.name]
    arguments = call.arguments or {}
    values = [arguments] if command["takesJson"] else list(arguments.values())
    argv = command["argv"] + [v if isinstance(v, str) else json.dumps(v) for v in values]
    done = await asyncio.to_thread(run, argv) if OVERLAP else run(argv)
    text = types.TextContent(text=done.stdout.decode())
    result = types.CallToolResult(content=[text], is_error=done.returncode != 0)
    if command["structured"]:
        result.structured_content = json.loads(done.stdout)
    return result


async def serve_stdio(server: Server) -> None:
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


def serve_http(server: Server) -> None:
    # Imported here, so that it adds nothing to a start on stdio.
    import uvicorn

    app = server.streamable_http_app(json_response=True)
    uvicorn.run(
        app,
        host="127.0.0.1",
        port=0,
        loop="uvloop",
        http="httptools",
        log_level="warning",
        timeout_keep_alive=60,
    )


peer = Server("peer", on_list_tools=list_tools, on_call_tool=call_tool)
if "--http" in sys.argv:
    serve_http(peer)
else:
    asyncio.run(serve_stdio(peer))
