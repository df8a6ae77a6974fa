"""The exceptions that Shoal raises."""

from shoal._core import Error

Error.__module__ = "shoal"
Error.__doc__ = "The base of every error that Shoal raises."


class UsageError(Error):
    """The script uses Shoal in a way that cannot work. The message says what to change."""

    __module__ = "shoal"


__all__ = ["Error", "UsageError"]
