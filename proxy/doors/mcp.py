"""The MCP door: takes batches apart, and sends the older transport's answers down their stream."""

import asyncio
from dataclasses import replace

from ...recordings.http import mcp
from ...recordings.http.bodies import json_bytes
from ...recordings.http.messages import JSON_TYPE, Reply, Request, header
from ...recordings.trees import as_dict, as_list
from ..engine import Engine
from ..exchange import Client, Exchange
from ..mcp.event_streams import Channel
from ..mcp.questions import QuestionRelay, Tell
from ..runs.run import Run


class McpDoor:
    """Stands before the engine, and translates MCP's batches and its older transport into single calls."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._tasks: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def handle(self, run: Run, request: Request, client: Client) -> Exchange | None:
        """Answer a request. One that needs no translating goes straight to the engine, whose exchange is returned."""
        channel = self._engine.channels.channel_of(run.session.name, request)
        parts = [replace(request, body=json_bytes(item), compressed=None) for item in as_list(request.content.value)]
        is_batch = parts and any(run.policy.catalog.identify(part).mcp for part in parts if mcp.message_of(part))
        if not is_batch and (fault := _fault(request, is_expected=channel is not None)):
            await client.reply(400, [JSON_TYPE, ("x-elsewise-source", "rejected")], json_bytes(fault))
        elif channel:
            task = asyncio.create_task(self._answer_on(channel, run, parts or [request], client))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            await client.reply(202, [("x-elsewise-source", "stubbed")], b"")
        elif is_batch:
            await self._answer_batch(run, parts, client)
        else:
            return await self._engine.handle(run, request, client)
        return None

    async def _answer_batch(self, run: Run, parts: list[Request], client: Client) -> None:
        """Answer a batch with one document, or with a stream if the server has a question."""
        is_stream = False

        async def tell(message: mcp.Message) -> None:
            nonlocal is_stream
            if not is_stream:
                is_stream = True
                await client.begin(200, [mcp.EVENTS_TYPE])
            await client.send(mcp.event(message))

        # One at a time, so that each is judged by its own tool's policy.
        replies = [await self._collect(run, part, client, tell) for part in parts]
        responses = [each for part, reply in zip(parts, replies, strict=True) if (each := _response(part, reply))]
        if is_stream:
            await client.send(b"".join(map(mcp.event, responses)))
            return
        sources = ", ".join(dict.fromkeys(header(reply.headers, "x-elsewise-source") for reply in replies))
        sessions = [pair for reply in replies for pair in reply.headers if pair[0].lower() == "mcp-session-id"][:1]
        headers = [JSON_TYPE, ("x-elsewise-source", sources), *sessions]
        await client.reply(200 if responses else 202, headers, json_bytes(responses) if responses else b"")

    async def _collect(self, run: Run, request: Request, client: Client, tell: Tell) -> Reply:
        collector = QuestionRelay(client.address, tell)
        await self._engine.handle(run, request, collector)
        return collector.collected

    async def _answer_on(self, channel: Channel, run: Run, requests: list[Request], client: Client) -> None:
        async def tell(message: mcp.Message) -> None:
            channel.outbox.put_nowait(mcp.event(message))

        for request in requests:
            if response := _response(request, await self._collect(run, request, client, tell)):
                await tell(response)


def _response(request: Request, reply: Reply) -> mcp.Message | None:
    message = mcp.message_of(request)
    if "id" not in message or "method" not in message:
        return None
    return mcp.response_in(reply) or mcp.error_message(
        message["id"], mcp.INTERNAL_ERROR, f"Status {reply.status}: {reply.text[:300]}"
    )


def _fault(request: Request, *, is_expected: bool) -> mcp.Message | None:
    """Return the error for a POST that is plainly meant as MCP but is no JSON-RPC message, or else None."""
    has_mcp_header = any(name.lower().startswith("mcp-") for name, _ in request.headers)
    if request.method != "POST" or not (is_expected or has_mcp_header or request.path.rstrip("/").endswith("/mcp")):
        return None
    if request.content.format != "json":
        return mcp.error_message(None, mcp.PARSE_ERROR, "Elsewise: the body is not JSON.")
    message = mcp.message_of(request)
    if isinstance(message.get("method"), str) or mcp.is_housekeeping(message):
        return None
    message_id = as_dict(request.content.value).get("id")
    return mcp.error_message(message_id, mcp.INVALID_REQUEST, "Elsewise: the body is not a JSON-RPC message.")
