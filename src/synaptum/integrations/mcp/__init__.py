"""The tools of an MCP server, as ordinary tools. It needs the `mcp` extra."""

from synaptum.extending import missing_extra

try:
    from synaptum.integrations.mcp.tools import mcp_tools
except ImportError as error:
    raise missing_extra("mcp") from error

__all__ = ["mcp_tools"]
