"""AG-UI's official client, from npm, talks to the web application."""

import asyncio
import json
import shutil
from pathlib import Path

from synaptum import (
    Agent,
    MemoryCheckpointer,
    Message,
    Reasoning,
    Response,
    Role,
    ToolContext,
    tool,
)
from synaptum.policies import require_approval
from synaptum.testing import calls, together
from tests.browser.sites import npm_install
from tests.integrations.web.desk import TOKEN, ask_user, desk
from tests.support import Bank


@tool(idempotent=True)
async def look(ctx: ToolContext) -> str:
    ctx.progress("searching")
    return "a kettle"


async def test_the_official_client_streams_answers_approves_and_reconnects(tmp_path):
    npm_install(tmp_path, "@ag-ui/client@1.0.5")
    script = shutil.copy(Path(__file__).with_name("agui.mjs"), tmp_path)
    bank, thought = Bank(), Response(Message(Role.ASSISTANT, (Reasoning("Look first."),)))
    agent = Agent("desk", tools=[look, ask_user, bank.pay], policy=require_approval())
    replies = together(thought, calls("look")), calls("ask_user", question="How?")
    replies += calls("pay", euros=90), "It is paid.", "Goodbye."
    async with desk(MemoryCheckpointer(), *replies, agent=agent) as client:
        url = str(client.http.base_url.join("/agents/desk"))
        node = await asyncio.create_subprocess_exec(
            "node", script, url, TOKEN, stdout=-1, stderr=-1
        )
        printed, complaints = await node.communicate()
    assert (node.returncode, complaints.decode()) == (0, "")
    found = json.loads(printed)
    streamed = {"REASONING_MESSAGE_CONTENT", "TEXT_MESSAGE_CONTENT", "TOOL_CALL_ARGS"}
    assert {*streamed, "TOOL_CALL_RESULT", "ACTIVITY_SNAPSHOT"} <= set(found["seen"])
    assert found["thread"][-3:] == [
        ["assistant", "It is paid."],
        ["user", "Thanks"],
        ["assistant", "Goodbye."],
    ]
    assert ["tool", "card"] in found["thread"] and bank.ledger == [40]
