"""The Bethesda category and the grade that a label stands for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from cytograde.core.classes import GRADES
from cytograde.core.errors import InputError
from cytograde.core.names import normalize_name

NILM, LOW_GRADE, HIGH_GRADE = GRADES
ABNORMAL = "abnormal"  # of unstated grade
NON_EPITHELIAL = "non-epithelial"


@dataclass(frozen=True)
class Diagnosis:
    grade: str  # NILM, LOW_GRADE, HIGH_GRADE, ABNORMAL or NON_EPITHELIAL
    category: str | None = None  # NILM, ASC-US, LSIL, ASC-H, HSIL, SCC or AGC
    # An abnormal call is neither a hit nor a false alarm: a candida crop also shows unlabelled
    # cells, and herpes cells are not neoplastic but need review.
    is_ambiguous: bool = False

    @property
    def is_abnormal(self) -> bool:
        return self.grade in (LOW_GRADE, HIGH_GRADE, ABNORMAL)


_SPELLINGS = {
    Diagnosis(NILM, "NILM"): (
        "NILM",
        "NL",
        "WNL",
        "within normal limits",
        "normal",
        "negative",
        "benign",
        "negative for intraepithelial lesion",
        "negative for intraepithelial lesion or malignancy",
        "negative for intraepithelial malignancy",
        "normal superficiel",
        "normal superficial",
        "normal intermediate",
        "normal columnar",
        "superficial",
        "intermediate",
        "superficial-intermediate",
        "parabasal",
        "metaplastic",
        "endocervical",
        "clue",
    ),
    Diagnosis(NILM, "NILM", is_ambiguous=True): ("herpes", "HSV", "herpes simplex virus"),
    Diagnosis(LOW_GRADE): (LOW_GRADE,),
    Diagnosis(LOW_GRADE, "ASC-US"): (
        "ASC-US",
        "atypical squamous cells of undetermined significance",
    ),
    Diagnosis(LOW_GRADE, "LSIL"): (
        "LSIL",
        "LGSIL",
        "low-grade SIL",
        "low-grade squamous intraepithelial lesion",
        "low squamous intraepithelial lesion",
        "CIN 1",
        "CIN I",
        "light dysplastic",
        "mild dysplasia",
        "koilocytotic",
        "koilocyte",
    ),
    Diagnosis(HIGH_GRADE): (HIGH_GRADE,),
    Diagnosis(HIGH_GRADE, "ASC-H"): (
        "ASC-H",
        "atypical squamous cells, cannot exclude HSIL",
        "atypical squamous cells, cannot exclude high-grade squamous intraepithelial lesion",
    ),
    Diagnosis(HIGH_GRADE, "HSIL"): (
        "HSIL",
        "HGSIL",
        "high-grade SIL",
        "high-grade squamous intraepithelial lesion",
        "high squamous intraepithelial lesion",
        *(f"CIN {degree}" for degree in ("2", "3", "2/3", "II", "III")),
        "moderate dysplastic",
        "moderate dysplasia",
        "severe dysplastic",
        "severe dysplasia",
        "carcinoma in situ",
        "CIS",
    ),
    Diagnosis(HIGH_GRADE, "SCC"): ("SCC", "squamous cell carcinoma"),
    # AGC is the only glandular category, so it includes the more severe glandular lesions.
    Diagnosis(HIGH_GRADE, "AGC"): (
        "AGC",
        "AGUS",
        "AGC-NOS",
        "AGC-FN",
        "atypical glandular cells",
        "atypical glandular cells of undetermined significance",
        "atypical glandular cells, favor neoplastic",
        "AIS",
        "adenocarcinoma",
        "adenocarcinoma in situ",
    ),
    Diagnosis(ABNORMAL): (ABNORMAL, "positive", "dyskeratotic"),
    Diagnosis(NON_EPITHELIAL): (
        NON_EPITHELIAL,
        "not a cell",
        "ignore*",
        "leukocyte",
        "leucocyte",
        "neutrophil",
        "lymphocyte",
        "debris",
        "artifact",
        "artefact",
        "trichomonas",
        "trichomonas vaginalis",
        "actinomyces",
    ),
    Diagnosis(NON_EPITHELIAL, is_ambiguous=True): ("candida",),
}


def _create_lookup_key(label: str) -> str:
    """Drop case, punctuation, plural endings, the word "cell" and SIPaKMeD's prefix `im_`."""
    words = re.findall(r"[^\W_]+", normalize_name(label).removeprefix("im_"))
    return re.sub(r"(?<=...)s$", "", "".join(w for w in words if w not in ("cell", "cells")))


_DIAGNOSES = {
    _create_lookup_key(spelling): diagnosis
    for diagnosis, spellings in _SPELLINGS.items()
    for spelling in spellings
}


def parse_label(label: str) -> Diagnosis | None:
    """Return the diagnosis that `label` names, or None if the spelling is unknown."""
    if diagnosis := _DIAGNOSES.get(_create_lookup_key(label)):
        return diagnosis
    # A name with its abbreviation, as in "Squamous cell carcinoma (SCC)".
    if match := re.fullmatch(r"(.+)\((.+)\)\s*", label):
        name, abbreviation = map(parse_label, match.groups())
        return name if name == abbreviation else None
    return None


def map_labels_to_grades(labels: Iterable[str]) -> list[str]:
    """Return each label's member of GRADES. Raise InputError for a label that has none."""
    labels = list(labels)
    grades = {}
    for label in dict.fromkeys(labels):
        diagnosis = parse_label(label)
        if diagnosis is None or diagnosis.grade not in GRADES:
            cause = f"means {diagnosis.grade}" if diagnosis else "is not a known class name"
            raise InputError(
                f"`tiers` merges labels into {', '.join(GRADES)}, but the label {label!r} {cause}"
            )
        grades[label] = diagnosis.grade
    return [grades[label] for label in labels]
