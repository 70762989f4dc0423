"""Exceptions whose messages are written for users."""


class InputError(ValueError):
    """An input file or setting is invalid. The message names it and the cause."""


class MissingFileError(InputError):
    """An input file does not exist, for example in a clone that has results but no raw data."""
