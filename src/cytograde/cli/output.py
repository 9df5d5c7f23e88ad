"""Progress, log records, errors and summaries, as the commands print them."""

import errno
import logging
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from cytograde.core.errors import InputError

if TYPE_CHECKING:
    from cytograde.runtime.progress import ProgressFactory
    from cytograde.screening.batch import BatchResult

_MAX_LISTED = 20


class _ConsoleHandler(logging.Handler):
    """Prints each distinct message once, with the command's flags in place of parameter names."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.flags_by_parameter: dict[str, str] = {}
        self.printed_warnings: set[str] = set()

    def print_message(self, message: str) -> None:
        message = re.sub(r"`([\w=]+)`", lambda m: self.flags_by_parameter.get(m[1], m[0]), message)
        print(message, file=sys.stderr)  # a progress bar redirects sys.stderr

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            self.print_message(message)
        elif message not in self.printed_warnings:
            self.printed_warnings.add(message)
            self.print_message(f"Note: {message}")


_console = _ConsoleHandler()


def configure_console(parameters: Sequence[Any]) -> None:
    """Prepare the output of the command that has these Typer `parameters`."""
    _console.printed_warnings.clear()
    _console.flags_by_parameter = {
        parameter.name: parameter.opts[0]
        for parameter in parameters
        if parameter.opts[0].startswith("--")
    }
    for parameter in parameters:
        if parameter.secondary_opts and parameter.default is True:
            _console.flags_by_parameter[f"{parameter.name}=False"] = parameter.secondary_opts[0]


def _describe_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory: close other programs, or run again with fewer `jobs`"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"the disk is full ({error}): free some space, and run the same command again"
    return str(error)


@contextmanager
def report_progress_and_errors() -> Iterator[ProgressFactory]:
    """Print progress and log records, and turn an expected error into exit status 2."""
    from cytograde.runtime.progress import show_progress

    logger = logging.getLogger("cytograde")
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(_console)
    try:
        with show_progress() as progress_factory:
            yield progress_factory
    except (InputError, OSError, MemoryError) as error:
        _console.print_message(f"Error: {_describe_error(error)}")
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        _console.print_message("Interrupted. screen and study resume if you run the same command.")
        raise typer.Exit(130) from None
    finally:
        logger.removeHandler(_console)
        logger.setLevel(previous_level)


def _print_messages(messages: Sequence[str]) -> None:
    for message in messages[:_MAX_LISTED]:
        _console.print_message(message)
    if len(messages) > _MAX_LISTED:
        _console.print_message(f"... and {len(messages) - _MAX_LISTED} more")


def print_summary(summary: str, warnings: Sequence[str], problems: Sequence[str]) -> None:
    """Print what has not been logged already. Exit with status 1 if there are `problems`."""
    printed = _console.printed_warnings
    _print_messages([problem for problem in problems if problem not in printed])
    _print_messages([f"Note: {warning}" for warning in warnings if warning not in printed])
    typer.echo(summary)
    if problems:
        raise typer.Exit(1)


def _group_messages(rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    """Yield each message once, so that a common one does not hide the others."""
    names_by_message = defaultdict(list)
    for row in rows:
        names_by_message[row["status"], row["message"]].append(row["image"])
    for (status, message), names in names_by_message.items():
        remainder = f" and {len(names) - _MAX_LISTED:,} more" * (len(names) > _MAX_LISTED)
        yield f"{', '.join(names[:_MAX_LISTED])}{remainder} ({status}): {message}"


def _describe_adequacy(rows: Iterable[dict[str, Any]], noun: str) -> Iterator[str]:
    for adequacy, count in Counter(row["adequacy"] for row in rows if row["adequacy"]).items():
        subject, verbs = (noun, ("has", "is")) if count == 1 else (f"{noun}s", ("have", "are"))
        if adequacy == "too few cells":
            yield f"{count:,} {subject} {verbs[0]} too few cells for adequacy."
        elif adequacy.startswith("undetermined"):
            yield f"{count:,} {subject} {verbs[1]} only partly read, so adequacy is undetermined."
        else:
            yield f"{count:,} {subject} {verbs[1]} {adequacy}."


def print_batch_summary(result: BatchResult, out: Path) -> None:
    """Print the summary of `screen`. Exit with status 1 if any image failed."""
    rows = result.images
    _print_messages([*_group_messages(row for row in rows if row["status"] != "ok")])
    notes = _group_messages(row for row in rows if row["status"] == "ok" and row["message"])
    _print_messages([f"Note: {note}" for note in notes])
    statuses = Counter(row["status"] for row in rows)
    grades = {grade: sum(row[f"n_{grade}"] for row in rows) for grade in result.schema.grades}
    for title, counts in (("Images", statuses), ("Candidate cells", grades)):
        typer.echo(f"{title}: {', '.join(f'{n:,} {name}' for name, n in counts.items())}")
    for line in _describe_adequacy(result.cases or rows, "case" if result.cases else "slide"):
        typer.echo(line)
    quoted_directory = f'"{out}"' if " " in str(out) else out
    typer.echo(f"Open {out / 'report.html'}, or run: cytograde review {quoted_directory}")
    typer.echo("For research use only, not for diagnosis.")
    if statuses["failed"]:
        raise typer.Exit(1)
