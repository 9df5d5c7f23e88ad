"""The command's process."""

import gc
import io
import sys


def main() -> None:
    # Imports make many lasting objects, which collections and the exit would only look over.
    gc.set_threshold(20_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows may lack µ, or a path's script
        sys.stdout.reconfigure(errors="backslashreplace")
    from cytograde.cli import app

    try:
        app(prog_name="cytograde")
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
