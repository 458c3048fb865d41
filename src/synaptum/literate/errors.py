"""The generator's one error."""

from synaptum.literate.text import printable


class ExampleError(Exception):
    """An example, or the settings of its folder, cannot become a page.

    Args:
        file: The file that is at fault.
        cause: What is wrong with it.
        line: Where, if that is known.
    """

    def __init__(self, file: object, cause: str, line: int | None = None) -> None:
        where = f"{file}:{line}" if line else str(file)
        super().__init__(printable(f"{where}: {cause}"))
