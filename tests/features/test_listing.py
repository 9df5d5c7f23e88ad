from cytograde.features.catalog import FEATURES


def test_features_lists_every_column(run_cli):
    assert {line.split()[0] for line in run_cli("features").stdout.splitlines() if line} > set(
        FEATURES
    )
