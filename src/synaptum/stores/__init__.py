"""Where journals are kept, and the types for writing a store of your own."""

from synaptum.journal.codec import Entry
from synaptum.stores.base import Batch, Checkpointer, Claim, Head, Stored

__all__ = ["Batch", "Checkpointer", "Claim", "Entry", "Head", "Stored"]
