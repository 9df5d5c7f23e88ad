"""CNN features of a cohort's cells, cached per image."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from cytograde.core.errors import InputError
from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.datasets.cohort import Cohort
from cytograde.datasets.loading import TRAINING_OVERLAP_MESSAGE
from cytograde.datasets.measurement import CellLocation, SampleLocation
from cytograde.evaluation.checkpoints import CheckpointStore
from cytograde.imaging.normalization import NormalizedImage
from cytograde.inference.quality_control import MAX_MPP
from cytograde.models import vgg
from cytograde.models.encoder import OnnxEncoder
from cytograde.models.model_file import load_model
from cytograde.runtime.threads import map_in_threads

SHIPPED_NETWORK = "shipped"
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CnnEncoder:
    name: str
    source: str  # the argument of `load_cnn`
    sha256: str
    embed: Callable[[Image, Sequence[CellLocation]], Array]


def _load_shipped_encoder() -> CnnEncoder:
    bundle = load_model()
    classifier = bundle.cell_classifier

    def embed(image: Image, locations: Sequence[CellLocation]) -> Array:
        centers = np.array([location.center for location in locations])
        outputs = classifier.compute_outputs(NormalizedImage.from_image(image), centers)
        return outputs[:, -classifier.embedding_size :]

    return CnnEncoder(SHIPPED_NETWORK, SHIPPED_NETWORK, bundle.sha256, embed)


def load_cnn(source: str, download: bool = True) -> CnnEncoder:
    """Load a named network or an ONNX file. All but the shipped one see the cell's bounding box."""
    if source == SHIPPED_NETWORK:
        return _load_shipped_encoder()
    model: bytes | Path = Path(source)
    if source in vgg.ARCHITECTURES:
        weights = vgg.read_weights(vgg.get_weights_path(source, download))
        model = vgg.build_onnx_graph(source, weights)
    elif not Path(source).is_file():
        names = ", ".join([*vgg.ARCHITECTURES, SHIPPED_NETWORK])
        raise InputError(f"`cnn` must be {names} or an existing ONNX file, not {source!r}.")
    try:
        encoder = OnnxEncoder(model)
    except InputError as error:
        raise InputError(f"{source} cannot be used: {error}") from None
    return CnnEncoder(
        Path(source).name,
        source,
        encoder.sha256,
        lambda image, locations: np.array([encoder(image.pixels[cell.box]) for cell in locations]),
    )


def _get_exclusion_reason(source: str, cohort: Cohort) -> str | None:
    if not cohort.locations:
        return "a feature table has no images"
    if source == SHIPPED_NETWORK and cohort.has_training_overlap:
        return TRAINING_OVERLAP_MESSAGE
    if source == SHIPPED_NETWORK and not (cohort.mpps <= MAX_MPP).all():
        return f"the network needs a pixel size of {MAX_MPP} µm or less"
    return None


def load_usable_cnns(sources: Sequence[str], cohort: Cohort) -> list[CnnEncoder]:
    """Load the networks that apply to `cohort`, and log a warning for each of the others."""
    cnns = []
    for source in dict.fromkeys(sources):
        if reason := _get_exclusion_reason(source, cohort):
            _logger.warning(f"CNN features ({Path(source).name}) are left out, because {reason}.")
        else:
            cnns.append(load_cnn(source))
    name_counts = Counter(cnn.name for cnn in cnns)  # many exports are called model.onnx
    return [replace(cnn, name=cnn.source) if name_counts[cnn.name] > 1 else cnn for cnn in cnns]


def compute_embeddings(
    cnn: CnnEncoder, cohort: Cohort, checkpoints: CheckpointStore
) -> pd.DataFrame:
    def embed_image(image_cells: list[tuple[str, SampleLocation]]) -> Array:
        image_hash, locations = image_cells[0][0], [location for _, location in image_cells]
        sample = locations[0].sample
        key = (cnn.sha256, image_hash, sample.mpp, [(repr(c.box), c.center) for c in locations])
        if (arrays := checkpoints.load_arrays(key)) is None:
            arrays = {"values": cnn.embed(sample.read_image(), locations)}
            checkpoints.save_arrays(key, arrays)
        return arrays["values"]

    cells = zip(cohort.image_hashes, cohort.locations, strict=True)
    images = [list(run) for _, run in groupby(cells, lambda cell: (cell[0], cell[1].sample.mpp))]
    progress = checkpoints.progress_factory(cnn.name)
    parts = map_in_threads(embed_image, images, checkpoints.jobs, progress)
    return pd.DataFrame(np.vstack(list(parts))).add_prefix(f"{cnn.name}_")
