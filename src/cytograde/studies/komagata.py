"""Komagata et al. (2017): whether the proposed chromatin features help the stepwise SVM."""

import warnings
from itertools import combinations, islice

import numpy as np
import pandas as pd
from scipy import stats

from cytograde.core.errors import InputError
from cytograde.core.types import Array
from cytograde.estimators.conversion import count_pairwise_votes
from cytograde.estimators.folds import assign_folds, subsample_indices
from cytograde.estimators.methods import NO_SELECTOR, OVERSAMPLED_SIZE, STEPWISE_SVM, Method
from cytograde.estimators.oversampling import oversample_classes
from cytograde.estimators.stepwise import MAX_SEARCH_CELLS, compute_held_out_decisions, search_pairs
from cytograde.evaluation import metrics
from cytograde.evaluation.bootstrap import compute_percentile_interval
from cytograde.evaluation.checkpoints import NamedArrays, Task
from cytograde.evaluation.cross_validation import (
    PUBLISHED_PROTOCOL,
    Candidate,
    cross_validate,
)
from cytograde.evaluation.feature_sets import select_feature_set
from cytograde.features.catalog import FEATURE_SETS
from cytograde.reporting import plots
from cytograde.studies import feature_statistics, sections
from cytograde.studies.context import ProtocolOutput, StudyContext
from cytograde.studies.methods_text import format_methods_text
from cytograde.studies.tables import compute_tables

RESTARTS, NESTED_RESTARTS, REPEATS, FOLDS = 40, 2, 50, 10
CONTROLS = ("Cf", "Pf.A")
# Each model, and the proposed sets that it adds to the conventional features.
MODELS = {
    "Pf.A" if len(added) == 3 else "+".join(["Cf", *(f"Pf.{n}" for n in added)]): added
    for count in range(4)
    for added in combinations((1, 2, 3), count)
}


def run_published_search(values: Array, labels: Array, seed: int, restart: int) -> NamedArrays:
    """Oversample, run one stepwise search, and cross-validate repeatedly on the same cells."""
    class_count = labels.max() + 1
    rows = subsample_indices(labels, class_count * MAX_SEARCH_CELLS // 2, seed)
    values, labels = oversample_classes(values[rows], labels[rows], OVERSAMPLED_SIZE, seed)
    search_seed, *fold_seeds = np.random.SeedSequence([seed, restart]).generate_state(1 + REPEATS)
    configurations = search_pairs(values, labels, None, search_seed, folds=FOLDS)
    fold_assignments = [assign_folds(labels, None, FOLDS, fold_seed) for fold_seed in fold_seeds]
    predicted_labels = count_pairwise_votes(
        compute_held_out_decisions(values, labels, configurations, fold_assignments), class_count
    ).argmax(-1)
    matrices = np.array(
        [
            metrics.compute_confusion_matrix(labels, repeat_labels, class_count)
            for repeat_labels in predicted_labels
        ]
    )
    feature_masks = np.array(
        [np.isin(np.arange(values.shape[1]), pair.features) for pair in configurations]
    )
    return metrics.compute_overall_metrics(matrices) | {"feature_masks": feature_masks}


def compute_dunnett_p_values(accuracies: dict[str, Array], control: str) -> dict[str, float]:
    others = [name for name in accuracies if name != control]
    if not any(np.ptp(repeats) for repeats in accuracies.values()):
        return {}
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Precision loss"
        )  # a model with the same score in all repeats
        test = stats.dunnett(*(accuracies[n] for n in others), control=accuracies[control], rng=0)
    return dict(zip(others, test.pvalue, strict=True))


def _tabulate_published_results(best_runs: dict[str, NamedArrays], restarts: int) -> pd.DataFrame:
    accuracies = {name: run["accuracy"] for name, run in best_runs.items()}
    tests = {control: compute_dunnett_p_values(accuracies, control) for control in CONTROLS}
    rows = []
    for name, run in best_runs.items():
        row: dict[str, object] = {
            "features": name,
            "selector": NO_SELECTOR,
            "classifier": STEPWISE_SVM,
        }
        for metric in ("accuracy", "balanced_accuracy", "precision", "recall"):
            low, high = compute_percentile_interval(run[metric])
            row |= {metric: run[metric].mean(), f"{metric}_low": low, f"{metric}_high": high}
        row |= {
            "n_features": run["feature_masks"].any(axis=0).sum(),
            "accuracy_sd": run["accuracy"].std(ddof=1),
        }
        rows.append(row | {f"dunnett_p_{c}": tests[c].get(name, np.nan) for c in CONTROLS})
    return pd.DataFrame(rows).assign(validation=PUBLISHED_PROTOCOL, restarts=restarts)


def _add_selection_frequencies(
    context: StudyContext, feature_masks: Array, columns: list[str]
) -> None:
    classes = context.cohort.classes
    pairs = np.array(list(combinations(range(len(classes)), 2)))
    counts = [
        feature_masks[(pairs == label).any(axis=1)].sum(axis=0) for label in range(len(classes))
    ]
    table = pd.DataFrame(
        counts, list(classes), list(map(feature_statistics.format_feature_label, columns))
    )
    context.report.add_section(
        "Selected features",
        "These are from the best run of Pf.A. Each pair counts for both classes.",
    )
    context.report.add_figure("selection", plots.plot_selection_frequencies(table))


def _format_p_value(p_value: float) -> str:
    return "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"


def _add_model_table(
    context: StudyContext, nested: pd.DataFrame, published: pd.DataFrame, gains: list[str]
) -> None:
    context.report.add_section(
        "The eight models",
        f"The published protocol oversamples classes to {OVERSAMPLED_SIZE} before splitting, "
        "selects features on the cells that it scores, and keeps the best run (restarts: "
        f"{published['restarts'].iloc[0]}). Its SD and Dunnett's tests are over {REPEATS} splits "
        "of the same cells, so they do not apply to new patients. Report the nested scores "
        f"(restarts: {nested['restarts'].iloc[0]}). {sections.NESTED_DESCRIPTION}",
    )
    table = {
        "Model": list(MODELS),
        "Accuracy, published protocol": published["accuracy"].map("{:.3f}".format)
        + published["accuracy_sd"].map(" ± {:.3f}".format),
        **{
            f"Dunnett's p against {control}": published[f"dunnett_p_{control}"].map(
                _format_p_value, na_action="ignore"
            )
            for control in CONTROLS
        },
        "Nested accuracy": sections.format_scores(nested, "accuracy"),
        "Nested balanced accuracy": sections.format_scores(nested, "balanced_accuracy"),
        "Its gain over Cf": [None, *gains],
    }
    context.report.add_table(pd.DataFrame(table))


def _validate_inputs(context: StudyContext, features: pd.DataFrame) -> None:
    reactive = context.cohort.get_class_mask(context.options.reactive)
    neoplastic = context.cohort.get_class_mask(context.options.neoplastic)
    if reactive.any() != neoplastic.any() or (reactive & neoplastic).any():
        raise InputError("`reactive` and `neoplastic` must both be given, with different classes.")
    if features.columns.intersection(list(FEATURE_SETS["conventional"])).empty:
        raise InputError("No column is one of the conventional features, f1 to f39.")


def run_protocol(context: StudyContext) -> ProtocolOutput:
    cohort, seed = context.cohort, context.options.seed
    features = select_feature_set(cohort.features, "komagata")
    _validate_inputs(context, features)
    restarts = context.options.restarts or RESTARTS
    model_columns = {
        model: [
            column
            for name in ("conventional", *(f"pf{number}" for number in added))
            for column in FEATURE_SETS[name]
            if column in features
        ]
        for model, added in MODELS.items()
    }
    method = Method(NO_SELECTOR, STEPWISE_SVM, seed, min(restarts, NESTED_RESTARTS))
    candidates = [
        Candidate(model, features[columns], method, log_transform=False)
        for model, columns in model_columns.items()
    ]
    results = cross_validate(candidates, cohort, context.checkpoints)
    tables = compute_tables(results, cohort, context.normal_classes)
    nested = tables["results"].assign(restarts=method.restarts)

    imputed = features.fillna(features.median())
    scaled = (imputed - imputed.min()) / (imputed.max() - imputed.min()).replace(0, 1)
    tasks = [
        Task(run_published_search, (scaled[columns].to_numpy(), cohort.labels, seed, restart))
        for columns in model_columns.values()
        for restart in range(restarts)
    ]
    runs = iter(context.checkpoints.run_tasks("Searching, published protocol", tasks))
    best_runs = {
        model: max(islice(runs, restarts), key=lambda run: run["accuracy"].mean())
        for model in MODELS
    }
    published = _tabulate_published_results(best_runs, restarts)
    published["nested_accuracy"] = nested["accuracy"]
    tables["results"] = pd.concat([nested, published], ignore_index=True)

    gains = sections.format_differences(context, results[1:], results[0])
    _add_model_table(context, nested, published, gains)
    _add_selection_frequencies(context, best_runs["Pf.A"]["feature_masks"], model_columns["Pf.A"])
    feature_statistics.add_feature_statistics(context, scaled)
    sections.add_class_details(context, tables, results[-1], "Pf.A under nested validation")
    protocol_text = (
        "Cf denotes the conventional features, Pf.1 to Pf.3 the proposed groups of chromatin "
        f"features, and Pf.A all of them. The nested search had {method.restarts} restarts. For "
        "comparison with Komagata et al. [@komagata], we also oversampled each class to "
        f"{OVERSAMPLED_SIZE} cells before splitting, kept the best of {restarts} searches by "
        f"{REPEATS} repeats of {FOLDS}-fold cross-validation on the same cells, and compared the "
        "repeats by Dunnett's test."
    )
    fold_count = results[0].folds.max() + 1
    methods_text = format_methods_text(context, candidates, fold_count, protocol_text)
    sections.add_final_sections(context, methods_text, results)
    baseline_score = sections.format_balanced_accuracy(tables, results[0])
    summary = (
        f"The nested balanced accuracy of Cf is {baseline_score}, "
        f"and adding all proposed features changes it by {gains[-1]}."
    )
    return ProtocolOutput(tables, summary, methods_text)
