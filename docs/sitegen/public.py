"""The modules whose `__all__` is public. Those in `synaptum.integrations` are too."""

PUBLIC = (
    "synaptum",
    "synaptum.control",
    "synaptum.policies",
    "synaptum.messages",
    "synaptum.sync",
    "synaptum.providers",
    "synaptum.testing",
    "synaptum.context",
    "synaptum.stores",
    "synaptum.reports.html",
    "synaptum.reports.timeline",
    "synaptum.extending",
    "synaptum.literate",
    "synaptum.literate.site",
    "synaptum.literate.drift",
)
