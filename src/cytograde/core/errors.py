"""The exception for invalid input."""


class InputError(ValueError):
    """Something the user supplied cannot be used. The message names the cause."""
