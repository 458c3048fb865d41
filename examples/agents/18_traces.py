"""The spans of a run

Your team already watches its services with OpenTelemetry. One call puts agents in the same traces,
with their model calls, tools and sub-agents. This example needs the `otel` extra, and
`opentelemetry-sdk` to collect the spans.
"""

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from synaptum import Agent, Session, tool
from synaptum.integrations.otel import instrument
from synaptum.testing import calls, says, scripted_or_live

# %% Turn it on
# The spans go to a list here. A service would export them to its collector.

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
instrument(provider)

# %% An incident
# The tool opens a span of its own, as an instrumented database driver would.


@tool(idempotent=True)
def count_errors(service: str) -> str:
    """Count a service's errors in the last hour."""
    with provider.get_tracer("logs").start_as_current_span("SELECT logs"):
        return f"{service}: 412 timeouts from the payment gateway"


reader = Agent("log_reader", description="Reads a service's logs.", tools=[count_errors])
on_call = Agent("on_call", delegates=[reader])
model = scripted_or_live(
    calls("log_reader", brief="Why is checkout failing?"),
    says("Checkout fails because the payment gateway is timing out."),
    delegates={
        "log_reader": [calls("count_errors", service="checkout"), says("Payment gateway timeouts.")]
    },
)
session = Session("incident-31", model)
on_call.run_sync("Checkout is failing. Why?", session=session)

# %% The trace
# Spans have names and counts. They have no prompts or results unless you ask for them.

spans = exporter.get_finished_spans()


def show(parent=None, depth=0) -> None:
    for span in spans:
        if span.parent == parent:
            tokens = span.attributes.get("gen_ai.usage.input_tokens")
            line = "  " * depth + span.name
            print(line if tokens is None else f"{line:<32} {tokens} tokens in")
            show(span.context, depth + 1)


show()

# %% A replay is not work

on_call.run_sync(session=session)
print(f"\nSpans added by running it again: {len(exporter.get_finished_spans()) - len(spans)}")

# %% What it teaches
# A trace shows the work that was really done. Your own spans nest inside it, and what is read back
# from the journal adds no span and no token.
