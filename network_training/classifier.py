"""Train a classifier on partial and weak labels, or by distillation from a teacher."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor, nn
from torch.nn import functional

from network_training import augmentation as aug
from network_training import labels
from network_training.dataset import Dataset
from network_training.optimization import Schedule, optimize_networks, run_network
from network_training.self_training import compute_sampling_weights, narrow_labels

_CLASS_COUNT = len(labels.CLASS_NAMES)
_STAIN_STRENGTH = 0.9
# Clumped leukocytes and overlapping cells are the usual false alarms in another lab.
_BENIGN_OVERLAY_PROBABILITY, _ABNORMAL_OVERLAY_PROBABILITY = 0.18, 0.1
_MIN_RELABELLED_SCORE = 0.05
_UNLABELLED_FRACTION = 0.2  # of a distillation batch
_DISTILLATION_TEMPERATURE = 1.5
_PREFILTER_RATE = 4.0  # times the learning rate, because it is not pretrained


@torch.no_grad()
def predict_logits(dataset: Dataset, network: nn.Module, objects: pd.DataFrame) -> NDArray:
    """Run `network` on the unaugmented patch of each row of `objects`."""
    atlas, outputs = dataset.atlas, []
    grid = dataset.to_tensor(dataset.archive.classifier_grid)
    batch_size = 1024 if grid.is_cuda else 32
    columns = (dataset.to_tensor(objects[key]).split(batch_size) for key in ("image", ["x", "y"]))
    for images, points in zip(*columns, strict=True):
        coordinates, sizes = points[:, None, None] + grid, atlas.sizes[images]
        valid = (aug.measure_inset(coordinates, 0 * sizes, sizes) + 0.5).clamp(0, 1)
        pixels = aug.fill_outside(atlas.sample(images, coordinates), valid)
        outputs.append(run_network(network, functional.avg_pool2d(pixels, 2))[:, :_CLASS_COUNT])
    return torch.cat(outputs).cpu().numpy()


class PatchSampler:
    """Draws augmented, foveated patches of candidates, by weights that can change in place."""

    def __init__(self, dataset: Dataset, candidates: pd.DataFrame) -> None:
        self.dataset, self.candidates = dataset, candidates
        self._grid = dataset.to_tensor(dataset.archive.classifier_grid)
        self._backgrounds = dataset.select_backgrounds()
        self._image_indices, self._points, self._is_crop = map(
            dataset.to_tensor, (candidates.image, candidates[["x", "y"]], candidates.is_crop)
        )
        self._is_abnormal = dataset.to_tensor(labels.expand_labels(labels.ABNORMAL))
        self._allowed = torch.zeros(len(candidates), _CLASS_COUNT, device=dataset.device).bool()
        self._cumulative_weights = torch.zeros(len(candidates), device=dataset.device)
        self.update_labels(None)

    def update_labels(self, probabilities: NDArray | None, unlabelled_fraction: float = 0) -> None:
        self.label, self.probabilities = self.candidates.label.to_numpy(), probabilities
        if probabilities is not None:
            self.label = narrow_labels(self.candidates, probabilities)
        weights = compute_sampling_weights(self.candidates, self.label, probabilities)
        # Distillation needs no labels, so it also draws the objects that the teacher doubts.
        is_unlabelled = (self.label == labels.UNLABELLED) & self.candidates.is_training.to_numpy()
        extra = is_unlabelled * (0.05 + self.candidates.score.to_numpy())
        weights = weights / weights.sum() + unlabelled_fraction * extra / max(extra.sum(), 1)
        self._allowed.copy_(self.dataset.to_tensor(labels.expand_labels(self.label)))
        self._cumulative_weights.copy_(self.dataset.to_tensor(weights.cumsum()))

    def sample(self, batch_size: int) -> tuple[Tensor, Tensor]:
        """Return patches, and the classes that each may belong to."""
        atlas, indices = (
            self.dataset.atlas,
            aug.sample_indices(self._cumulative_weights, batch_size),
        )
        points = self._points[indices]
        centers = points + aug.sample_normal(points, 1.2, 2)
        coordinates = aug.transform_grid(self._grid, centers, aug.sample_normal(points, 0.11).exp())
        background = self._backgrounds.sample(atlas, self._grid, points)
        images, is_crop = self._image_indices[indices], self._is_crop[indices]
        scene = aug.compose_scene(atlas, images, points, coordinates, is_crop, background)
        allowed = self._allowed[indices]
        is_benign = ~(allowed & self._is_abnormal).any(1)
        chance = torch.where(is_benign, _BENIGN_OVERLAY_PROBABILITY, _ABNORMAL_OVERLAY_PROBABILITY)
        overlay = self._backgrounds.sample_overlay(atlas, self._grid, points)
        is_overlaid = aug.broadcast_per_image(aug.sample_bernoulli(points, chance))
        pixels = torch.where(is_overlaid, scene.pixels * overlay, scene.pixels)
        pixels, valid = (functional.avg_pool2d(part, 2) for part in (pixels, scene.valid))
        return aug.fill_outside(aug.augment_stain(pixels, _STAIN_STRENGTH), valid), allowed

    def relabel(self, network: nn.Module, unlabelled_fraction: float = 0) -> None:
        """Update the labels and weights that depend on a prediction."""
        candidates = self.candidates
        is_open = (candidates.annotation != labels.Annotation.COMPLETE) & ~candidates.is_marked
        selected = candidates.is_training & is_open & (candidates.score > _MIN_RELABELLED_SCORE)
        probabilities = np.zeros((len(candidates), _CLASS_COUNT), np.float32)
        if selected.any():
            logits = predict_logits(self.dataset, network, candidates[selected])
            probabilities[selected] = softmax(logits, axis=1)
        self.update_labels(probabilities, unlabelled_fraction)


def compute_partial_label_loss(logits: Tensor, allowed: Tensor) -> Tensor:
    log_probabilities = logits[:, :_CLASS_COUNT].log_softmax(1)
    likelihood = log_probabilities.masked_fill(~allowed, -1e4).logsumexp(1)
    return -likelihood.mean() - 0.015 * log_probabilities.mean()  # the labels are noisy


def _compute_distillation_loss(logits: Tensor, teacher_logits: Tensor, allowed: Tensor) -> Tensor:
    softened, targets = (
        values[:, :_CLASS_COUNT] / _DISTILLATION_TEMPERATURE for values in (logits, teacher_logits)
    )
    soft_loss = functional.cross_entropy(softened, targets.detach().softmax(1))
    return 2 * soft_loss + 0.25 * compute_partial_label_loss(logits, allowed)


def train_classifier(
    network: nn.Module,
    sampler: PatchSampler,
    schedule: Schedule,
    prefilter: nn.Module | None = None,
) -> None:
    """Train `network` on the labels, and `prefilter` on that network's outputs."""

    def compute_loss() -> Tensor:
        patches, allowed = sampler.sample(schedule.batch_size)
        logits = run_network(network, patches)
        loss = compute_partial_label_loss(logits, allowed)
        if prefilter is not None:
            loss += _compute_distillation_loss(run_network(prefilter, patches), logits, allowed)
        return loss

    rate_factors = {network: 1.0} | ({} if prefilter is None else {prefilter: _PREFILTER_RATE})
    optimize_networks(rate_factors, compute_loss, schedule, lambda: sampler.relabel(network))


def distill_teacher(
    teacher: nn.Module,
    student: nn.Module,
    prefilter: nn.Module,
    sampler: PatchSampler,
    schedule: Schedule,
) -> None:
    """Train `student` and `prefilter` on the teacher's outputs for the same augmented patches."""
    sampler.relabel(teacher, _UNLABELLED_FRACTION)

    def compute_loss() -> Tensor:
        patches, allowed = sampler.sample(schedule.batch_size)
        with torch.no_grad():
            targets = run_network(teacher, patches)
        outputs = (run_network(network, patches) for network in (student, prefilter))
        return torch.stack([_compute_distillation_loss(x, targets, allowed) for x in outputs]).sum()

    optimize_networks({student: 1, prefilter: _PREFILTER_RATE}, compute_loss, schedule)
