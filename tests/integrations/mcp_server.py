"""An MCP server made with the official SDK. As a script, it serves stdio."""

import base64
import os

import anyio
from mcp import MCPError, stdio_server, types
from mcp.server import Server

LONG = "x" * 69
READS = {"read_only_hint": True}
PURGE = {
    "type": "object",
    "properties": {"days": {"type": "integer", "default": 30}, "table": {"type": "string"}},
    "required": ["table"],
}
PNG = base64.b64encode(b"\x89PNG").decode()
RESULTS = {
    "lines": {"content": [{"type": "text", "text": text} for text in ("a\u2028b\x85c", "d")]},
    "image": {"content": [{"type": "image", "data": PNG, "mimeType": "image/png"}]},
    "damaged": {"content": [{"type": "image", "data": "a", "mimeType": "image/png"}]},
    "structured": {"content": [], "structuredContent": {"n": 1}},
    "both": {"content": [{"type": "text", "text": "one"}], "structuredContent": {"n": 1}},
    "repeated": {"content": [{"type": "text", "text": '{"n": 1}'}], "structuredContent": {"n": 1}},
    "wrapped": {
        "content": [{"type": "text", "text": text} for text in "1a"],
        "structuredContent": {"result": [1, "a"]},
    },
    "large": {"content": [{"type": "image", "data": "AAAA" * 400_000, "mimeType": "image/png"}]},
    "file": {"content": [{"type": "resource", "resource": {"uri": "file:///a.bin", "blob": PNG}}]},
    "error": {"content": [{"type": "text", "text": "no: password=hunter22"}], "isError": True},
}


def listed(name, schema=None, **hints):
    annotations = types.ToolAnnotations(**hints) if hints else None
    return types.Tool(name=name, input_schema=schema or {"type": "object"}, annotations=annotations)


TOOLS = [
    listed("show", **READS),
    listed("purge", PURGE),
    listed("tally", **READS),
    listed("process", **READS),
    listed("die"),
    listed("hang"),
    listed("hang_reading", **READS),
    listed("refuse"),
    listed("break"),
    listed("set", idempotent_hint=True, destructive_hint=False),
    listed("delete", idempotent_hint=True),
    *(listed(name, **READS) for name in ("a_b", "a.b", LONG + "2", LONG + "1")),
]


def make_server(tools=TOOLS, received=None):
    async def list_tools(ctx, params):
        start = int(params.cursor) if params and params.cursor else 0
        # The last page points back to the second, so a client that trusts cursors never ends.
        following = start + 4 if start + 4 < len(tools) else 4
        return types.ListToolsResult(tools=tools[start : start + 4], next_cursor=str(following))

    async def call_tool(ctx, params):
        if received is not None:
            received.append((params.name, params.arguments))
        match params.name:
            case "show":
                return types.CallToolResult.model_validate(RESULTS[params.arguments["what"]])
            case "tally":
                await ctx.session.report_progress(1, 2, "Counting")
                await ctx.session.report_progress(2)
            case "die":
                os._exit(1)
            case "hang" | "hang_reading":
                await anyio.sleep_forever()
            case "refuse":
                raise MCPError(types.INVALID_PARAMS, "not on Sundays")
            case "break":
                raise MCPError(types.INTERNAL_ERROR, "halfway through")
        seen = f"{os.getpid()} {os.environ.get('GIVEN')} {os.environ.get('PRIVATE')}"
        text = seen if params.name == "process" else f"ran {params.name}"
        return types.CallToolResult(content=[types.TextContent(text=text)])

    return Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


async def main():
    server = make_server()
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
