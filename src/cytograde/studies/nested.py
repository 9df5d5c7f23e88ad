"""The default protocol: feature sets, selectors and classifiers under nested validation."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from cytograde.estimators.methods import NO_SELECTOR, STEPWISE_SVM
from cytograde.evaluation.cross_validation import (
    NESTED_PROTOCOL,
    SITE_PROTOCOL,
    Candidate,
    CrossValidationResult,
    cross_validate,
    select_best_per_fold,
)
from cytograde.studies import sections
from cytograde.studies.candidates import create_candidates
from cytograde.studies.context import ProtocolOutput, StudyContext
from cytograde.studies.methods_text import format_methods_text
from cytograde.studies.recommendation import (
    format_train_command,
    is_trainable,
    rank_by_tuning_score,
)
from cytograde.studies.sites import cross_validate_by_site, tabulate_sites
from cytograde.studies.tables import compute_tables

_MAX_LISTED_FEATURES = 15
Tables = Mapping[str, pd.DataFrame]


def _add_expected_score(
    context: StudyContext, tables: Tables, chosen: CrossValidationResult
) -> str:
    """Add the section, and return its main sentence."""
    summary = (
        f"The expected balanced accuracy is {sections.format_balanced_accuracy(tables, chosen)}, "
        f"and chance is {1 / len(context.cohort.classes):.3f}."
    )
    context.report.add_section(
        "Expected score",
        f'{summary} This is the score of "chosen in training", in which each fold uses the method '
        "with the best tuning score on its own training cells:",
    )
    choices = tables["choices"][tables["choices"]["validation"] == NESTED_PROTOCOL]
    choices = choices.drop(columns="validation")
    choices["tuning_score"] = choices["tuning_score"].map("{:.3f}".format, na_action="ignore")
    context.report.add_table(choices.rename(columns=lambda c: c.replace("_", " ").capitalize()))
    return summary


def _add_site_scores(context: StudyContext, tables: Tables, chosen: CrossValidationResult) -> str:
    score = sections.format_balanced_accuracy(tables, chosen)
    summary = f"On a site that was left out of training, the balanced accuracy is {score}."
    context.report.add_text(
        f"{summary} The interval resamples groups, so it does not cover the variation between "
        "sites. Each site's score below is over the classes that it has."
    )
    context.report.add_table(tabulate_sites(chosen, context.cohort))
    return summary


def _add_recommendation(
    context: StudyContext,
    tables: Tables,
    candidates: Sequence[Candidate],
    results: Sequence[CrossValidationResult],
) -> tuple[str, str | None]:
    """Add the section, and return its main sentences and the `train` command."""

    def describe(index: int) -> str:
        features, selector, classifier = candidates[index].names
        score = sections.format_balanced_accuracy(tables, results[index])
        return f"{classifier} on {features} with selector {selector}, which scores {score}"

    ranking, command = rank_by_tuning_score(results), None
    summary = f"The recommended method is {describe(ranking[0])}."
    trainable = [index for index in ranking if is_trainable(candidates[index])]
    if trainable[:1] != ranking[:1]:
        summary += " The train command cannot fit that method."
        summary += f" The best that it can fit is {describe(trainable[0])}." if trainable else ""
    context.report.add_section(
        "Recommended method",
        f"{summary} Methods are ranked by their mean tuning score over the folds. That ranking "
        "uses all cells, so report the expected score above, not the method's own.",
    )
    if trainable:
        command = format_train_command(context, candidates[trainable[0]])
        context.report.add_text(
            "This command fits a model for screen. It omits the features that change with "
            "rotation, so its own held-out score can differ slightly."
        )
        context.report.add_code(command)
    return summary, command


def _add_comparison(
    context: StudyContext, tables: Tables, results: Sequence[CrossValidationResult]
) -> None:
    """`results` ends with the per-fold choice."""
    context.report.add_section(
        "All methods",
        "The best of many scores is optimistic, so use the highlighted row as the result. "
        "Differences from it are paired, and comparisons.csv has every pair. "
        + sections.NESTED_DESCRIPTION,
    )
    rows, site_rows = (
        tables["results"][tables["results"]["validation"] == name].reset_index(drop=True)
        for name in (NESTED_PROTOCOL, SITE_PROTOCOL)
    )
    table = rows[["features", "selector", "classifier"]].rename(columns=str.capitalize)
    table.iloc[-1, 1:] = ""
    table["Balanced accuracy"] = sections.format_scores(rows, "balanced_accuracy")
    if len(site_rows):
        table["With a site left out"] = sections.format_scores(site_rows, "balanced_accuracy")
    table["Difference"] = [*sections.format_differences(context, results[:-1], results[-1]), ""]
    table["Accuracy"] = rows["accuracy"].map("{:.3f}".format)
    table["AUC"] = rows["auc"].map("{:.3f}".format)
    table["Features used"] = rows["n_features"].map("{:.0f}".format)
    order = np.argsort(-rows["balanced_accuracy"].to_numpy(), kind="stable")
    context.report.add_table(table.iloc[order], highlighted_index=len(table) - 1)


def _add_selection_counts(context: StudyContext, results: Sequence[CrossValidationResult]) -> None:
    """Count the folds that selected each feature of the first feature set."""
    counts: dict[str, pd.Series] = {}
    for result in results:
        feature_set, selector, classifier = result.names
        name = classifier if (selector, classifier) == (NO_SELECTOR, STEPWISE_SVM) else selector
        if feature_set == results[0].names[0] and name != NO_SELECTOR:
            counts.setdefault(name, result.selected_features.sum())
    if not counts:
        return
    context.report.add_section(
        "Selected features",
        f"Each entry is the number of folds, out of {len(results[0].selected_features)}, that "
        f"selected the feature from the set {results[0].names[0]}. The univariate tests keep "
        "redundant features, and the stepwise methods keep only those that add information.",
    )
    table = pd.DataFrame(counts)
    table = table.iloc[np.argsort(-table.sum(axis=1).to_numpy(), kind="stable")]
    table = table.rename_axis("Feature").reset_index(allow_duplicates=True)
    context.report.add_table(table[:_MAX_LISTED_FEATURES])
    if len(others := table[_MAX_LISTED_FEATURES:]):
        context.report.add_table(others, collapsed_title=f"The other {len(others)} features")


def _describe_protocol(candidates: Sequence[Candidate], has_sites: bool) -> str:
    sentences = []
    if len(candidates) > 1:
        sentences.append(
            f"Of the {len(candidates)} combinations, each fold used the one with the best balanced "
            "accuracy in an inner 3-fold cross-validation, and this gave the main result."
        )
    if any(candidate.method.classifier == STEPWISE_SVM for candidate in candidates):
        sentences.append(
            f"The stepwise support vector machine (restarts: {candidates[0].method.restarts}) has "
            "no inner score, so it was never preferred to another classifier."
        )
    if has_sites:
        sentences.append("We repeated the procedure with each site held out in turn.")
    return " ".join(sentences)


def run_protocol(context: StudyContext) -> ProtocolOutput:
    candidates = create_candidates(context)
    results = cross_validate(candidates, context.cohort, context.checkpoints)
    chosen = select_best_per_fold(results)
    site_results = cross_validate_by_site(context, candidates)
    all_results = [*results, chosen, *site_results]
    tables = compute_tables(all_results, context.cohort, context.normal_classes)

    lines = [_add_expected_score(context, tables, chosen)]
    if site_results:
        lines.append(_add_site_scores(context, tables, site_results[-1]))
    recommendation, command = _add_recommendation(context, tables, candidates, results)
    _add_comparison(context, tables, [*results, chosen])
    sections.add_class_details(context, tables, chosen, "the method chosen in training")
    _add_selection_counts(context, results)
    protocol_text = _describe_protocol(candidates, bool(site_results))
    methods_text = format_methods_text(context, candidates, chosen.folds.max() + 1, protocol_text)
    sections.add_final_sections(context, methods_text, [chosen, *results])
    return ProtocolOutput(tables, "\n".join([*lines, recommendation]), methods_text, command)
