"""The settings that determine a run's results, in a form that can be sent to any worker."""

from dataclasses import dataclass
from pathlib import Path

from cytograde.core.errors import InputError
from cytograde.core.provenance import compute_code_hash
from cytograde.inference.analysis import AnalysisOptions
from cytograde.models.bundle import ModelBundle
from cytograde.models.model_file import load_model
from cytograde.models.paths import SHIPPED_MODEL_PATHS
from cytograde.screening.options import GIVEN_SEGMENTER, ScreeningOptions


@dataclass(frozen=True)
class InferenceSettings:
    model: Path | None  # None for the shipped model, whose path can differ between workers
    analysis_options: AnalysisOptions
    uses_given_masks: bool
    model_hash: str
    code_hash: str

    @classmethod
    def from_options(cls, options: ScreeningOptions) -> InferenceSettings:
        uses_given_masks = options.segmenter == GIVEN_SEGMENTER
        segmenter = "net" if uses_given_masks else options.segmenter
        bundle = load_model(options.model or SHIPPED_MODEL_PATHS[segmenter or "net"])
        analysis_options = AnalysisOptions(
            options.single_cell,
            str(segmenter or bundle.default_segmenter),
            str(options.operating_point),
            options.quality_control,
        )
        model = options.model and options.model.resolve()
        return cls(model, analysis_options, uses_given_masks, bundle.sha256, compute_code_hash())

    @property
    def segmenter(self) -> str:
        return GIVEN_SEGMENTER if self.uses_given_masks else self.analysis_options.segmenter

    @property
    def model_file(self) -> Path:
        return self.model or SHIPPED_MODEL_PATHS[self.analysis_options.segmenter]

    @property
    def bundle(self) -> ModelBundle:
        return load_model(self.model_file)

    def load_verified_bundle(self) -> ModelBundle:
        """Load the model in a worker, checking that the code and the file are the run's own."""
        if compute_code_hash() != self.code_hash:
            raise InputError("a worker has another version of cytograde: install the same on all")
        if (bundle := self.bundle).sha256 != self.model_hash:
            raise InputError(f"{self.model_file} changed during the run")
        return bundle
