"""Works the official Python client for the tests. `../driver.rs` describes the exchange."""

import json
import sys
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import Subscription
from pydantic import BaseModel


class Driver:
    def __init__(self, setup: dict[str, Any]) -> None:
        self.modern = setup.pop("modern")
        forms = setup.pop("forms")
        self.client = Client(
            streamable_http_client(setup["url"], http_client=with_token(setup["token"]))
            if "url" in setup
            else StdioServerParameters(**setup),
            mode="auto" if self.modern else "legacy",
            message_handler=self.on_message,
            elicitation_callback=self.ask if forms else None,
        )
        self.running_call: anyio.CancelScope | None = None
        self.answers_in, self.answers_out = anyio.create_memory_object_stream[object](1)

    async def run(self) -> None:
        async with self.client, AsyncExitStack() as stack, anyio.create_task_group() as tasks:
            if self.modern:
                listen = self.client.listen(tools_list_changed=True)
                tasks.start_soon(report_changes, await stack.enter_async_context(listen))
            report("connected", self.client.protocol_version)

            async for line in anyio.wrap_file(sys.stdin):
                match json.loads(line):
                    case ["list", _]:
                        listed = await self.client.list_tools()
                        report("tools", as_json(listed)["tools"])
                    case ["call", params]:
                        tasks.start_soon(self.call, params)
                    case ["cancel", _] if self.running_call:
                        self.running_call.cancel()
                    case ["read", params]:
                        tasks.start_soon(report_outcome, self.client.read_resource(**params))
                    case ["prompt", params]:
                        tasks.start_soon(report_outcome, self.client.get_prompt(**params))
                    case ["complete", params]:
                        ref = types.CompleteRequestParams.model_validate(params).ref
                        await report_outcome(self.client.complete(ref, params["argument"]))
                    case ["templates", _]:
                        await report_outcome(self.client.list_resource_templates())
                    case ["prompts", _]:
                        await report_outcome(self.client.list_prompts())
                    case ["answer", answer]:
                        self.answers_in.send_nowait(answer)
                    case _:
                        raise ValueError(f"unknown order: {line}")
            tasks.cancel_scope.cancel()
        report("closed")

    async def call(self, params: dict[str, Any]) -> None:
        with anyio.CancelScope() as scope:
            self.running_call = scope
            await report_outcome(self.client.call_tool(**params, progress_callback=report_progress))
        self.running_call = None
        if scope.cancelled_caught:
            report("cancelled")

    async def ask(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        report("asked", as_json(params))
        return types.ElicitResult.model_validate(await self.answers_out.receive())

    async def on_message(self, message: types.ServerNotification | Exception) -> None:
        match message:
            case types.ToolListChangedNotification() if not self.modern:
                report("changed")
            # The client would drop late progress in silence.
            case types.ProgressNotification() if not self.running_call:
                report("fault", f"progress with no call running: {message}")
            case Exception():
                report("fault", str(message))


def with_token(token: str) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=None)


async def report_outcome(request: Awaitable[BaseModel]) -> None:
    try:
        report("result", as_json(await request))
    except MCPError as error:
        report("refused", error.code)


async def report_changes(subscription: Subscription) -> None:
    async for _ in subscription:
        report("changed")


async def report_progress(progress: float, total: float | None, message: str | None) -> None:
    report("progress", {"progress": progress, "total": total, "message": message})


def report(event: str, detail: object = None) -> None:
    print(json.dumps([event, detail]), flush=True)


def as_json(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


anyio.run(Driver(json.loads(sys.argv[1])).run)
