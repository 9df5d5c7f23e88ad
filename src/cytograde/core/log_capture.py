"""Capture of logged warnings, for results and reports that list them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


class _MessageListHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.messages:
            self.messages.append(message)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives each distinct warning that cytograde logs within the block."""
    logger, handler = logging.getLogger("cytograde"), _MessageListHandler()
    level, propagate = logger.level, logger.propagate
    if logger.getEffectiveLevel() > logging.WARNING:
        # A report must list its warnings even if the application has silenced them in its own log.
        logger.setLevel(logging.WARNING)
        logger.propagate = False
    logger.addHandler(handler)
    try:
        yield handler.messages
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
