import pytest

from cytograde.studies.study import study
from tests.support.study_inputs import class_directories as class_directories
from tests.support.study_inputs import save_table as save_table
from tests.support.study_inputs import small_grids_without_network as small_grids_without_network


@pytest.fixture
def run_table_study(save_table):
    """Return a function that runs `study` on a DataFrame, with LDA alone unless overridden."""

    def run(table, out=None, **options):
        if "protocol" not in options:
            options = {"selector": "none", "classifier": "lda"} | options
        return study(save_table(table), out, jobs=1, **options)

    return run
