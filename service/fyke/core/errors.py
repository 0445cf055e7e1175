"""The errors that users are meant to read."""


class FykeError(Exception):
    """A cause that the user can act on. Commands print it without a traceback and exit with 2."""


class StateError(FykeError):
    """Stored state cannot be used as it is. Retrying cannot help, so the worker stops."""
