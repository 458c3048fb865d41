"""Running agents with no model. Only the model is faked: tools, journal and metering are real."""

from synaptum.testing.script import FakeGateway, calls, says, scripted_or_live, together

__all__ = ["FakeGateway", "calls", "says", "scripted_or_live", "together"]
