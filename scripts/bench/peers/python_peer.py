"""The benchmark's peer on the official Python SDK. `src/site.rs` says what a peer does."""

import asyncio
import json
import subprocess
from pathlib import Path

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

LIST = types.ListToolsResult.model_validate_json(Path("tools.json").read_bytes())
SCRIPTS: dict[str, str] = json.loads(Path("scripts.json").read_bytes())


async def list_tools(
    _context: ServerRequestContext, _params: types.PaginatedRequestParams | None
) -> types.ListToolsResult:
    return LIST


async def call_tool(
    _context: ServerRequestContext, call: types.CallToolRequestParams
) -> types.CallToolResult:
    arguments = call.arguments or {}
    values = [v if isinstance(v, str) else json.dumps(v) for v in arguments.values()]
    done = subprocess.run(  # noqa: ASYNC221 - blocking is the fastest way for one call at a time
        ["bash", "-c", SCRIPTS[call.name], "bash", *values],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    text = types.TextContent(text=done.stdout.decode())
    return types.CallToolResult(content=[text], is_error=done.returncode != 0)


async def main() -> None:
    server = Server("peer", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


asyncio.run(main())
