import pytest

from cytograde import InputError
from cytograde.datasets.labels import map_labels_to_grades, parse_label


@pytest.mark.parametrize(
    ("grade", "category", "labels"),
    [
        ("NILM", "NILM", ["nilm ", "Negative for intraepithelial lesion or malignancy"]),
        ("NILM", "NILM", ["normal_superficiel", "im_Superficial-Intermediate", "clue-cells"]),
        ("low-grade", "ASC-US", ["ASCUS", "asc_us", "ASC–US", "ＡＳＣ-ＵＳ"]),
        ("low-grade", "LSIL", ["Low squamous intra-epithelial lesion", "light_dysplastic"]),
        ("low-grade", "LSIL", ["koilocytotic", "Koilocytes", "CIN1"]),
        ("low-grade", None, ["low-grade", "Low grade"]),
        ("high-grade", "ASC-H", ["ASCH", "Atypical squamous cells cannot exclude HSIL"]),
        ("high-grade", "HSIL", ["High-grade squamous intraepithelial lesion (HSIL)", "CIN 2-3"]),
        ("high-grade", "HSIL", ["moderate_dysplastic", "severe_dysplastic", "carcinoma_in_situ"]),
        ("high-grade", "SCC", ["scc", "Squamous cell carcinoma"]),
        ("high-grade", "AGC", ["AGC", "Atypical glandular cells"]),
        ("high-grade", None, ["high-grade", "HIGH_GRADE"]),
        ("abnormal", None, ["Abnormal", "im_Dyskeratotic"]),
        ("non-epithelial", None, ["not a cell", "Ignore*", "trichomonas", "Neutrophils"]),
    ],
)
def test_spellings_map_to_grade_and_category(grade, category, labels):
    diagnoses = map(parse_label, labels)
    assert {(d.grade, d.category, d.is_ambiguous) for d in diagnoses} == {(grade, category, False)}


@pytest.mark.parametrize("label", ["", "cells", "ASC", "not normal", "LSIL (HSIL)", "LSIL/HSIL"])
def test_unknown_or_contradictory_labels_have_no_diagnosis(label):
    assert parse_label(label) is None


@pytest.mark.parametrize(("label", "cause"), [("x", "not a known"), ("dyskeratotic", "abnormal")])
def test_label_without_a_grade_cannot_be_merged(label, cause):
    assert map_labels_to_grades(["ASCUS", "SCC"]) == ["low-grade", "high-grade"]
    with pytest.raises(InputError, match=f"{label}.*{cause}"):
        map_labels_to_grades(["NILM", label])
