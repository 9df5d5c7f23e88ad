"""A methods paragraph for a manuscript, with numbered references, generated from the run."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from cytograde.core.provenance import get_library_versions
from cytograde.datasets.cohort import Cohort
from cytograde.estimators.methods import MAX_TRAINING_CELLS, NO_SELECTOR, STEPWISE_SVM
from cytograde.evaluation.bootstrap import DRAW_COUNT
from cytograde.evaluation.cross_validation import Candidate
from cytograde.features.catalog import FEATURE_SETS, get_log_transform_mask
from cytograde.models.vgg import ARCHITECTURES
from cytograde.studies.context import StudyContext

# The text cites these as [@key].
_REFERENCES = {
    "jelen": "Jeleń, Stankiewicz-Antosz, Chosia and Jeleń. Optimizing cervical cancer diagnosis "
    "with feature selection and deep learning. Appl. Sci. 15(3):1458, 2025. "
    "doi:10.3390/app15031458",
    "komagata": "Komagata et al. Feature analysis of cell nuclear chromatin distribution in "
    "support of cervical cytology. J. Med. Imaging 4(4):047501, 2017. "
    "doi:10.1117/1.JMI.4.4.047501",
    "lbp": "Ojala, Pietikäinen and Mäenpää. Multiresolution gray-scale and rotation invariant "
    "texture classification with local binary patterns. IEEE Trans. Pattern Anal. Mach. Intell. "
    "24(7):971-987, 2002.",
    "vgg": "Simonyan and Zisserman. Very deep convolutional networks for large-scale image "
    "recognition. ICLR, 2015.",
    "adasyn": "He, Bai, Garcia and Li. ADASYN: adaptive synthetic sampling approach for "
    "imbalanced learning. IJCNN, 1322-1328, 2008.",
    "sklearn": "Pedregosa et al. Scikit-learn: machine learning in Python. J. Mach. Learn. Res. "
    "12:2825-2830, 2011.",
}
SEGMENTER_DESCRIPTIONS = {
    "given": "the data set's own masks",
    "net": "cytograde's segmentation network",
    "kmeans": "k-means clustering",
}
_FEATURE_SOURCES = {
    "jelen": "shape features after Jeleń et al. [@jelen]",
    "komagata": "nuclear features after Komagata et al. [@komagata]",
    "stain": "stain and halo features",
    "lbp": "rotation-invariant local binary patterns [@lbp]",
}
_METHOD_DESCRIPTIONS = {
    "kruskal-wallis": "the Kruskal-Wallis test",
    "kolmogorov-smirnov": "pairwise Kolmogorov-Smirnov tests",
    "friedman": "the Friedman test",
    "stepwise-forward": "forward stepwise F-tests",
    "stepwise-backward": "backward stepwise F-tests",
    "welch": "pairwise Welch tests",
    "lda": "shrinkage linear discriminant analysis",
    "knn": "k-nearest neighbors",
    "knn-1": "1-nearest neighbor",
    "knn-10": "10-nearest neighbors",
    "svm": "an RBF support vector machine",
    "network": "a multilayer perceptron",
    "gradient-boosting": "histogram gradient boosting",
    STEPWISE_SVM: "a stepwise support vector machine [@komagata] with ADASYN oversampling "
    "[@adasyn]",
}


def _join_phrases(phrases: Iterable[str]) -> str:
    *others, last = dict.fromkeys(phrases)
    return f"{', '.join(others)} and {last}" if others else last


def _describe_cells(cohort: Cohort) -> Iterable[str]:
    counts = zip(cohort.classes, np.bincount(cohort.labels), strict=True)
    site_count = cohort.metadata["site"].replace("", None).nunique()
    yield (
        f"We analyzed {len(cohort.labels):,} cells "
        f"({', '.join(f'{name}: {count:,}' for name, count in counts)})"
        f"{f' from {site_count} sites' if site_count > 1 else ''}."
    )
    group_count = len(np.unique(cohort.groups))
    if (cohort.metadata["group"] != "").any() or group_count < len(cohort.labels):
        yield f"They formed {group_count:,} groups, which nested validation never split."
    if (cohort.metadata["group"] == "").all():
        yield "No patient or slide identifiers were available, so the scores may be optimistic."
    if cohort.segmenter in SEGMENTER_DESCRIPTIONS:
        scale = "" if np.isnan(cohort.mpps).any() else f", at {cohort.mpps.max():.3g} µm per pixel"
        yield f"Outlines came from {SEGMENTER_DESCRIPTIONS[cohort.segmenter]}{scale}."


def _describe_features(cohort: Cohort, candidates: Sequence[Candidate]) -> Iterable[str]:
    tables = {candidate.feature_set: candidate.columns for candidate in candidates}
    columns = {name for table in tables.values() for name in table.columns}
    measurements = columns.intersection(cohort.features.columns)
    # Five features are in both papers. They alone do not cite either.
    shared = set(FEATURE_SETS["jelen"]) & set(FEATURE_SETS["komagata"])
    sources = [
        text
        for name, text in _FEATURE_SOURCES.items()
        if (measurements - shared).intersection(FEATURE_SETS[name])
    ]
    details = f", including {_join_phrases(sources)}" if sources else ""
    yield f"Each cell had {len(measurements)} measurements{details}."
    cnns = [
        f"{name}{' [@vgg]' * (name in ARCHITECTURES)} ({table.shape[1]} values)"
        for name, table in tables.items()
        if measurements.isdisjoint(table.columns)
    ]
    if cnns:
        yield f"Embeddings came from the pretrained network {_join_phrases(cnns)}."
    if len(tables) > 1:
        yield f"The feature sets were {_join_phrases(tables)}."
    is_logged = candidates[0].log_transform and any(get_log_transform_mask(measurements))
    yield (
        f"{'Sizes were log-transformed, missing' if is_logged else 'Missing'} values were imputed "
        "with the median, and features were standardized."
    )


def _describe_methods(candidates: Sequence[Candidate]) -> Iterable[str]:
    selectors = [c.method.selector for c in candidates if c.method.selector != NO_SELECTOR]
    classifiers = [candidate.method.classifier for candidate in candidates]
    for introduction, names in (
        ("Features were selected", selectors),
        ("We classified", classifiers),
    ):
        if names:
            descriptions = (_METHOD_DESCRIPTIONS.get(name, name) for name in names)
            yield f"{introduction} by {_join_phrases(descriptions)}."


def format_methods_text(
    context: StudyContext, candidates: Sequence[Candidate], fold_count: int, protocol_text: str
) -> str:
    """Return the paragraph and its references, separated by an empty line."""
    cohort, versions = context.cohort, get_library_versions()
    sentences = [
        *_describe_cells(cohort),
        *_describe_features(cohort, candidates),
        *_describe_methods(candidates),
        f"We used nested, stratified {fold_count}-fold cross-validation, in which preprocessing, "
        "feature selection and hyperparameter tuning used only the training cells of each fold.",
        f"Each fit used at most {MAX_TRAINING_CELLS:,} cells."
        * (len(cohort.labels) > MAX_TRAINING_CELLS),
        protocol_text,
        "Metrics were computed from the pooled out-of-fold predictions. Their 95% confidence "
        f"intervals, and paired differences between methods, came from {DRAW_COUNT:,} bootstrap "
        "resamples of groups, without correction for multiple comparisons.",
        f"The analysis used cytograde {versions['cytograde']} and scikit-learn "
        f"{versions['scikit-learn']} [@sklearn], with random seed {context.options.seed}.",
    ]
    numbers: dict[str, int] = {}
    paragraph = re.sub(
        rf"\[@({'|'.join(_REFERENCES)})\]",
        lambda match: f"[{numbers.setdefault(match[1], len(numbers) + 1)}]",
        " ".join(filter(None, sentences)),
    )
    references = "".join(f"[{number}] {_REFERENCES[key]}\n" for key, number in numbers.items())
    return f"{paragraph}\n\n{references}"
