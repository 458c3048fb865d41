"""Testing agents and stores: a scripted model, and kits that crash, replay and cross-examine."""

from synaptum.testing.clock import FakeClock
from synaptum.testing.contract.kit import store_test
from synaptum.testing.crash.kit import CrashReport, crash_test
from synaptum.testing.meter import Meter
from synaptum.testing.replay.kit import replay_test
from synaptum.testing.reruns.kit import rerun
from synaptum.testing.reruns.report import RerunCall, RerunReport, RerunTask
from synaptum.testing.script import FakeGateway, calls, says, scripted_or_live, together

__all__ = [
    "CrashReport",
    "FakeClock",
    "FakeGateway",
    "Meter",
    "RerunCall",
    "RerunReport",
    "RerunTask",
    "calls",
    "crash_test",
    "replay_test",
    "rerun",
    "says",
    "scripted_or_live",
    "store_test",
    "together",
]
