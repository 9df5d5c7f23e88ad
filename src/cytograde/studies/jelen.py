"""Jeleń et al. (2025): 27 shape measurements, five selectors, five classifiers, and a CNN."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cytograde.core.types import Array
from cytograde.estimators.layers import FeatureScaler
from cytograde.estimators.methods import NO_SELECTOR, SELECTORS, Method, select_features
from cytograde.evaluation.cross_validation import (
    NESTED_PROTOCOL,
    PUBLISHED_PROTOCOL,
    Candidate,
    CrossValidationResult,
    cross_validate,
    select_best_per_fold,
)
from cytograde.evaluation.feature_sets import select_feature_set
from cytograde.features.catalog import FEATURES, get_log_transform_mask
from cytograde.models import vgg
from cytograde.reporting.html_report import HtmlReport
from cytograde.studies import sections
from cytograde.studies.context import ProtocolOutput, StudyContext
from cytograde.studies.costs import measure_feature_costs
from cytograde.studies.embeddings import compute_embeddings, load_usable_cnns
from cytograde.studies.methods_text import format_methods_text
from cytograde.studies.tables import compute_tables

CLASSIFIERS = ("network", "svm", "knn-1", "knn-10", "lda")
_FEATURE_SET = "jelen"
_VALIDATION_TITLES = {NESTED_PROTOCOL: "nested", PUBLISHED_PROTOCOL: "published protocol"}
_PROTOCOL_TEXT = (
    "For comparison with Jeleń et al. [@jelen], we also selected features once on all cells and "
    "cross-validated on five stratified folds that ignored groups."
)
_logger = logging.getLogger(__name__)


def _get_default_cnns() -> tuple[str, ...]:
    if vgg.find_cached_weights("vgg16"):
        return ("vgg16",)
    _logger.warning("The CNN is left out. Set `cnn` to vgg16 to download its weights (550 MB).")
    return ()


def _select_on_all_cells(
    candidates: Sequence[Candidate], features: pd.DataFrame, labels: Array
) -> dict[str, pd.DataFrame]:
    """Return the columns that each selector keeps when it is fitted on every cell."""
    values, log_mask = features.to_numpy(), np.array(get_log_transform_mask(features.columns))
    scaled = FeatureScaler.fit(values, log_mask)(values)
    methods = {candidate.method.selector: candidate.method for candidate in candidates}
    return {
        name: features.loc[:, select_features(methods[name], scaled, labels)] for name in SELECTORS
    }


def _run_published_protocol(
    context: StudyContext, candidates: Sequence[Candidate], selections: dict[str, pd.DataFrame]
) -> list[CrossValidationResult]:
    preselected = [
        replace(
            candidate,
            columns=selections.get(candidate.method.selector, candidate.columns),
            method=replace(candidate.method, selector=NO_SELECTOR),
        )
        for candidate in candidates
    ]
    results = cross_validate(preselected, context.cohort, context.checkpoints, PUBLISHED_PROTOCOL)
    return [replace(r, names=c.names) for r, c in zip(results, candidates, strict=True)]


def _pivot_scores(
    scores: pd.DataFrame, validation: str, metric: str, has_intervals: bool
) -> pd.DataFrame:
    """Return a table with a column per classifier and a row per selector or CNN."""
    rows = scores[(scores["validation"] == validation) & scores["classifier"].isin(CLASSIFIERS)]
    row_names = rows["selector"].where(
        rows["selector"] != NO_SELECTOR, rows["features"].replace(_FEATURE_SET, "baseline")
    )
    entries = (
        sections.format_scores(rows, metric) if has_intervals else rows[metric].map("{:.3f}".format)
    )
    table = entries.set_axis([row_names, rows["classifier"]]).unstack()
    title = f"{metric.capitalize()}, {_VALIDATION_TITLES[validation]}"
    return table.loc[row_names.unique(), list(CLASSIFIERS)].rename_axis(title).reset_index()


def _add_paper_tables(
    report: HtmlReport, scores: pd.DataFrame, selections: dict[str, pd.DataFrame], total: int
) -> None:
    report.add_section("Table 2: selected features", "Selection uses all cells, as in the paper.")
    rows = []
    for name, kept in selections.items():
        symbols = [str(FEATURES[column].jelen) for column in kept.columns]
        rows.append((name, ", ".join(symbols), f"{1 - len(symbols) / total:.1%}"))
    report.add_table(pd.DataFrame(rows, columns=["Selector", "Features", "Reduction"]))
    report.add_section(
        "Table 3: accuracy",
        "The published protocol selects features once on all cells, and its five stratified folds "
        f"ignore the groups. Report the nested scores. {sections.NESTED_DESCRIPTION}",
    )
    for validation in _VALIDATION_TITLES:
        report.add_table(_pivot_scores(scores, validation, "accuracy", has_intervals=False))
    bias = (scores["accuracy"] - scores["nested_accuracy"]).mean()
    report.add_text(f"The published protocol's accuracy minus the nested one averages {bias:+.3f}.")
    report.add_section("Table 4: precision and recall", "Classes are weighted by their sizes.")
    for metric in ("precision", "recall"):
        report.add_table(_pivot_scores(scores, NESTED_PROTOCOL, metric, has_intervals=True))
        report.add_table(
            _pivot_scores(scores, PUBLISHED_PROTOCOL, metric, has_intervals=True),
            f"{metric.capitalize()} under the published protocol",
        )


def run_protocol(context: StudyContext) -> ProtocolOutput:
    cohort, report, seed = context.cohort, context.report, context.options.seed
    features = select_feature_set(cohort.features, _FEATURE_SET)
    candidates = [
        Candidate(_FEATURE_SET, features, Method(selector, classifier, seed))
        for selector in (NO_SELECTOR, *SELECTORS)
        for classifier in CLASSIFIERS
    ]
    cnns = load_usable_cnns(context.options.cnns or _get_default_cnns(), cohort)
    for cnn in cnns:
        columns = compute_embeddings(cnn, cohort, context.checkpoints)
        candidates += [
            Candidate(cnn.name, columns, Method(NO_SELECTOR, name, seed)) for name in CLASSIFIERS
        ]
    selections = _select_on_all_cells(candidates, features, cohort.labels)
    nested = cross_validate(candidates, cohort, context.checkpoints)
    published = _run_published_protocol(context, candidates, selections)
    chosen = select_best_per_fold([result for result in nested if result.names[0] == _FEATURE_SET])
    tables = compute_tables([*nested, chosen, *published], cohort, context.normal_classes)
    scores = tables["results"]
    is_published = scores["validation"] == PUBLISHED_PROTOCOL
    scores.loc[is_published, "nested_accuracy"] = scores["accuracy"].to_numpy()[: len(nested)]

    _add_paper_tables(report, scores, selections, features.shape[1])
    if cohort.locations:
        report.add_section(
            "Measurements against the CNN",
            "The cost is from a cell's crop to its features, on one core. Memory is the growth of "
            "a new process that loads and runs the feature extractor.",
        )
        report.add_table(measure_feature_costs(cnns, cohort.locations))
    for cnn in cnns:
        baseline = select_best_per_fold([r for r in nested if r.names[0] == cnn.name])
        (difference,) = sections.format_differences(context, [chosen], baseline)
        report.add_text(
            f"With the method chosen in training for each, the nested balanced accuracy of the "
            f"measurements minus that of {cnn.name} is {difference}."
        )
    description = "the measurements, with the method chosen in training"
    sections.add_class_details(context, tables, chosen, description)
    methods_text = format_methods_text(context, candidates, chosen.folds.max() + 1, _PROTOCOL_TEXT)
    sections.add_final_sections(context, methods_text, [chosen, *nested])
    score = sections.format_balanced_accuracy(tables, chosen)
    summary = f"The nested balanced accuracy of {description}, is {score}."
    return ProtocolOutput(tables, summary, methods_text)
