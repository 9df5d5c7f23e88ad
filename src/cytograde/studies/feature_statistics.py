"""Komagata's descriptive statistics of the features: quartiles, correlations and tests."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats

from cytograde.core.types import Array
from cytograde.features.catalog import FEATURES
from cytograde.reporting import plots
from cytograde.studies.context import StudyContext

_PROFILE_FEATURE_NUMBERS = (1, 34, 35, *range(40, 47))


def format_feature_label(name: str) -> str:
    return f"f{FEATURES[name].komagata} {name}"


def tabulate_correlations(scaled: pd.DataFrame) -> pd.DataFrame:
    correlations, rows = scaled.corr().abs(), []
    for name in scaled:
        others = correlations[name].drop(name)
        bands = (others >= 0.95, (others >= 0.9) & (others < 0.95))
        correlated = [", ".join(f"f{FEATURES[n].komagata}" for n in others.index[b]) for b in bands]
        if any(correlated):
            rows.append([format_feature_label(str(name)), *correlated])
    return pd.DataFrame(rows, columns=["Feature", "|r| ≥ 0.95", "0.95 > |r| ≥ 0.90"])


def compute_class_tests(
    scaled: pd.DataFrame, labels: Array, reactive: Array, neoplastic: Array
) -> pd.DataFrame:
    values = scaled.to_numpy()
    with warnings.catch_warnings():  # a feature that is constant within a class gives NaN
        warnings.simplefilter("ignore", RuntimeWarning)
        anova = stats.f_oneway(*(values[labels == label] for label in np.unique(labels)))
        columns = {"ANOVA F": anova.statistic, "ANOVA p": anova.pvalue}
        if reactive.any():
            welch = stats.ttest_ind(values[neoplastic], values[reactive], equal_var=False)
            columns |= {"Neoplastic minus reactive, t": welch.statistic, "t-test p": welch.pvalue}
    return pd.DataFrame(columns, scaled.columns)


def _format_significance(p: float) -> str:
    return f"{p:.2g} {'**' if p < 0.01 else '*' * (p < 0.05)}"


def add_feature_statistics(context: StudyContext, scaled: pd.DataFrame) -> None:
    report, cohort, options = context.report, context.cohort, context.options
    report.add_section("Features by class")
    report.add_figure(
        "quartiles",
        plots.plot_quartiles(
            scaled.rename(columns=format_feature_label), cohort.labels, cohort.classes
        ),
    )
    distances = (scaled - scaled.groupby(cohort.labels).transform("median")).abs().sum(axis=1)
    medoid_indices = distances.groupby(cohort.labels).idxmin().tolist()
    cells = scaled.loc[
        medoid_indices,
        [name for name in scaled if FEATURES[str(name)].komagata in _PROFILE_FEATURE_NUMBERS],
    ]
    cells.index = pd.Index(
        [f"{cohort.classes[c]}: {cohort.image_names[i]}" for c, i in enumerate(medoid_indices)]
    )
    report.add_text("Each line is the cell that is nearest to its class's median.")
    report.add_figure("profiles", plots.plot_profiles(cells.rename(columns=format_feature_label)))
    report.add_section("Correlated features")
    report.add_table(tabulate_correlations(scaled))

    contrast = (
        f"Welch's test compares {', '.join(options.neoplastic)} with {', '.join(options.reactive)}."
        if options.reactive
        else "The paper's t-test needs the reactive and neoplastic options."
    )
    report.add_section(
        "Differences between classes",
        f"{contrast} * is p < 0.05 and ** is p < 0.01. As in the paper, cells count as "
        "independent, so p is too small if several come from one patient.",
    )
    tests = compute_class_tests(
        scaled,
        cohort.labels,
        cohort.get_class_mask(options.reactive),
        cohort.get_class_mask(options.neoplastic),
    )
    formatted = {
        n: tests[n].map(_format_significance if str(n).endswith(" p") else "{:.1f}".format)
        for n in tests
    }
    report.add_table(
        pd.DataFrame(formatted)
        .rename(index=format_feature_label)
        .rename_axis("Feature")
        .reset_index()
    )
