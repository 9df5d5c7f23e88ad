"""Record reference outputs again: `python -m tests.reference.record COMMAND_OR_CASE...`."""

import argparse
import tempfile
from pathlib import Path

from tests.reference.cases import CASES

EXPECTED_DIRECTORY = Path(__file__).parent / "expected"


def record_case(name):
    with tempfile.TemporaryDirectory() as directory:
        tables = CASES[name](Path(directory))
    for table_name, table in tables.items():
        path = EXPECTED_DIRECTORY / f"{name}.{table_name}.csv"
        table.to_csv(path, index=False, float_format="%.7g", lineterminator="\n")


def main():
    commands = {name.partition("_")[0] for name in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="+", choices=sorted({*commands, *CASES}))
    prefixes = tuple(parser.parse_args().prefixes)
    for name in CASES:
        if name.startswith(prefixes):
            record_case(name)


if __name__ == "__main__":
    main()
