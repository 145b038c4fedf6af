"""Why a file is not taken as a dataset."""


class DatasetError(Exception):
    """The file cannot be read as it is. The message names the cause and the remedy."""

    def __init__(self, message: str, *, option: str | None = None) -> None:
        super().__init__(message)
        self.option = option
        """The reader option that is wrong, or that would settle it."""


class DatasetTooLargeError(DatasetError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"the file expands to more than the limit of {limit:,} bytes")
