import subprocess
import sys

import synaptum


def test_the_root_namespace():
    assert " ".join(synaptum.__all__) == (
        "Agent ApprovalStep BadAnswer Compaction ConfigurationError ContextOverflow DecisionError "
        "DelegateStep Delta Discard Document Economy FinalStep Finish Gateway Happened Image "
        "JournalError LimitExceeded Limits LocalGateway MemoryCheckpointer Message ModelContext "
        "ModelStep NotHappened Pending Phase PostgresCheckpointer Price ProviderError Reasoning "
        "ReasoningDelta Request Response Risk Role Run RunBusy RunCancelled RunNotFound RunState "
        "Sampling Session SqliteCheckpointer Status Suspended SynaptumError Text TextDelta Tool "
        "ToolCall ToolCallDelta ToolContext ToolDefinition ToolError ToolResult ToolStep "
        "UncertainEffect Usage WhatIf cap_tool_output economy open_store tool what_if"
    )


def test_importing_loads_nothing_heavy():
    program = "import sys, synaptum, synaptum.testing, synaptum.control; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "synaptum.agent" in loaded
    assert not {"pydantic", "httpx", "typer", "rich", "psycopg", "pytest", "mkdocs"} & set(loaded)
