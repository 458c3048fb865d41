"""Where journals are kept, and the types for writing a store of your own."""

from synaptum.journal.codec import Entry
from synaptum.stores.base import Batch, Checkpointer, Claim, Stored
from synaptum.stores.clock import Clock
from synaptum.stores.search import Head, Search

__all__ = ["Batch", "Checkpointer", "Claim", "Clock", "Entry", "Head", "Search", "Stored"]
