import re

import pytest

import cytograde
from tests.support.screening import run_python


@pytest.mark.parametrize("command", ["screen", "study", "train"])
def test_help_shows_no_value_after_a_flag(run_cli, command):
    assert re.search(r"--(tiers|single-cell) +[A-Z][a-z]", run_cli(command, "--help").stdout)


def test_importing_loads_nothing_heavy():
    run_python(
        "import sys, cytograde.cli; assert not {'numpy', 'numba', 'pandas'} & set(sys.modules)"
    )


def test_version_option_prints_the_package_version(run_cli):
    assert run_cli("--version").stdout == f"cytograde {cytograde.__version__}\n"
