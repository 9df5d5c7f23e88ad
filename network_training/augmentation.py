"""Batched augmentation on the training device: geometry, cropping, pasting, stain and optics.

No function here synchronizes with the host, so a whole training step fits in one CUDA graph.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from network_training.atlas import Atlas


def sample_uniform(like: Tensor, low: float, high: float, *shape: int) -> Tensor:
    """Draw one value, or an array of `shape`, for each item of the batch `like`."""
    return torch.rand(len(like), *shape, device=like.device) * (high - low) + low


def sample_log_uniform(like: Tensor, low: float, high: float, *shape: int) -> Tensor:
    return sample_uniform(like, math.log(low), math.log(high), *shape).exp()


def sample_normal(like: Tensor, deviation: float, *shape: int) -> Tensor:
    return torch.randn(len(like), *shape, device=like.device) * deviation


def sample_bernoulli(like: Tensor, probability: float | Tensor) -> Tensor:
    return sample_uniform(like, 0, 1) < probability


def sample_indices(cumulative_weights: Tensor, count: int) -> Tensor:
    draws = torch.rand(count, device=cumulative_weights.device) * cumulative_weights[-1]
    indices = torch.searchsorted(cumulative_weights, draws, right=True)
    return indices.clamp(max=len(cumulative_weights) - 1)


def broadcast_per_image(values: Tensor) -> Tensor:
    """Reshape one value per item so that it broadcasts over a batch of images."""
    return values[:, None, None, None]


def make_flat_grid(size: int, step: float, device: str) -> Tensor:
    offsets = (torch.arange(size, device=device) + 0.5 - size / 2) * step
    return torch.stack(torch.meshgrid(offsets, offsets, indexing="xy"), dim=2)


def transform_grid(grid: Tensor, centers: Tensor, zoom: Tensor, upright: float = 0.4) -> Tensor:
    """Rotate, flip and stretch `grid` around each center. `upright` is the chance of k × 90°."""
    turns = sample_uniform(centers, 0, 4)
    angle = torch.where(sample_bernoulli(centers, upright), turns.floor(), turns) * (math.pi / 2)
    stretch = sample_log_uniform(centers, 0.94, 1.06)
    flip = sample_bernoulli(centers, 0.5) * 2.0 - 1
    x_axis = torch.stack([angle.cos(), angle.sin()], 1) * (flip * stretch / zoom)[:, None]
    y_axis = torch.stack([-angle.sin(), angle.cos()], 1) / (stretch * zoom)[:, None]
    along_x = torch.addcmul(centers[:, None, None], grid[..., :1], x_axis[:, None, None])
    return torch.addcmul(along_x, grid[..., 1:], y_axis[:, None, None])


def measure_inset(coordinates: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Return each coordinate's distance inside the box from `low` to `high`, negative outside."""
    insets = torch.minimum(coordinates - low[:, None, None], high[:, None, None] - coordinates)
    return torch.minimum(insets[..., 0], insets[..., 1])[:, None]


def balance_white(pixels: Tensor, valid: Tensor, selected: Tensor) -> Tensor:
    """Make the brightest valid pixels of the `selected` images white, as in a real crop."""
    small, small_valid = pixels[..., ::2, ::2].flatten(2), valid[..., ::2, ::2].flatten(2)
    weights = (40 * small.mean(1, keepdim=True) + 100 * small_valid).softmax(2)
    white = (small * weights).sum(2).clamp(min=0.1)
    return (pixels / torch.where(selected[:, None], white, 1)[..., None, None]).clamp(max=1)


@dataclass(frozen=True)
class Backgrounds:
    """Locations in benign fields, into which cells are pasted."""

    image_indices: Tensor
    points: Tensor

    def _sample_near_blobs(self, atlas: Atlas, grid: Tensor, offsets: Tensor) -> Tensor:
        # Most items of a batch use no background, so every four share one.
        count, offsets = len(offsets), offsets[::4]
        indices = torch.randint(len(self.points), (len(offsets),), device=offsets.device)
        zoom = sample_log_uniform(offsets, 0.85, 1.2)
        coordinates = transform_grid(grid, self.points[indices] + offsets, zoom)
        return atlas.sample(self.image_indices[indices], coordinates).repeat(4, 1, 1, 1)[:count]

    def sample_overlay(self, atlas: Atlas, grid: Tensor, like: Tensor) -> Tensor:
        """Return the transmittance of a benign object that touches or nears the center's."""
        angle, distance = sample_uniform(like, 0, 2 * math.pi), sample_log_uniform(like, 11, 45)
        offsets = distance[:, None] * torch.stack([angle.cos(), angle.sin()], 1)
        pixels = self._sample_near_blobs(atlas, grid, offsets)
        return fill_outside(pixels, broadcast_per_image(sample_uniform(like, 0.6, 1)))

    def sample(self, atlas: Atlas, grid: Tensor, like: Tensor) -> Tensor:
        pixels = self._sample_near_blobs(atlas, grid, sample_normal(like, 30, 2))
        return torch.where(broadcast_per_image(sample_bernoulli(like, 0.25)), 0.985, pixels)


@dataclass(frozen=True)
class Scene:
    pixels: Tensor
    own: Tensor  # 1 where the pixels are the sampled image's
    valid: Tensor  # 0 outside the simulated image


def compose_scene(
    atlas: Atlas,
    image_indices: Tensor,
    anchors: Tensor,
    coordinates: Tensor,
    is_crop: Tensor,
    background: Tensor,
    crop_probability: float = 0.4,
) -> Scene:
    """Crop fields around `anchors`, and paste crops into `background`.

    Some data sets hold only crops and others only fields, so the framing must not reveal a label.
    """
    sizes = atlas.sizes[image_indices]
    is_cut = ~is_crop & sample_bernoulli(anchors, crop_probability)
    margins = sample_log_uniform(anchors, 15, 70, 1, 1) * sample_uniform(anchors, 0.7, 1.3, 2, 2)
    # One cut in four is a single straight edge, like the border of a field.
    is_edge = is_cut & sample_bernoulli(anchors, 0.25)
    is_open = is_edge[:, None, None] & (sample_uniform(anchors, 0, 1, 2, 2) < 0.7)
    margins = torch.where(is_edge[:, None, None], margins - 9, margins)
    margins = torch.where(is_cut[:, None, None] & ~is_open, margins, 1e4)
    low = (anchors - margins[:, 0]).clamp(min=0)
    inset = measure_inset(coordinates, low, torch.minimum(anchors + margins[:, 1], sizes))
    is_tight = is_crop | (is_cut & ~is_edge)
    is_pasted = is_tight & sample_bernoulli(anchors, 0.42)
    own = (inset / broadcast_per_image(torch.where(is_pasted, 5, 1)) + 0.4).clamp(0, 1)
    is_balanced = is_cut & ~is_edge & sample_bernoulli(anchors, torch.where(is_pasted, 0.5, 0.9))
    pixels = balance_white(atlas.sample(image_indices, coordinates), own, is_balanced)
    pixels = torch.lerp(
        torch.where(broadcast_per_image(is_pasted), background, pixels), pixels, own
    )
    return Scene(pixels, own, torch.where(broadcast_per_image(is_pasted), 1, own))


def blur_images(pixels: Tensor, sigma: Tensor, radius: int = 3) -> Tensor:
    """Apply a Gaussian with each image's own `sigma`, as two matrix products."""
    offsets = torch.arange(pixels.shape[2], device=pixels.device)
    distances = (offsets[:, None] - offsets).abs()
    kernel = torch.exp(-0.5 * (distances / broadcast_per_image(sigma.clamp(min=0.05))) ** 2)
    kernel = kernel * (distances <= radius)
    kernel = kernel / kernel.sum(3, keepdim=True)
    return kernel @ pixels @ kernel.transpose(2, 3)


def augment_stain(pixels: Tensor, strength: float = 1.0, max_blur: float = 1.1) -> Tensor:
    """Simulate another lab's stain, lamp, lens and camera."""
    amount = strength * torch.where(sample_bernoulli(pixels, 0.25), 0.3, 1.0)
    identity = torch.eye(3, device=pixels.device)
    hue = sample_normal(pixels, 0.45) * amount
    any_hue = sample_uniform(pixels, -math.pi, math.pi)
    hue = torch.where(sample_bernoulli(pixels, 0.12 * strength), any_hue, hue)[:, None, None]
    is_color = ~sample_bernoulli(pixels, 0.06)
    saturation = sample_log_uniform(pixels, 0.45, 2.0) ** amount * is_color
    quarter_turn = (identity.roll(1, 0) - identity.roll(-1, 0)) / math.sqrt(3)
    chroma = hue.cos() * (identity - 1 / 3) + hue.sin() * quarter_turn
    crosstalk = sample_normal(pixels, 0.06, 3, 3) * (amount * is_color)[:, None, None]
    mixing = 1 / 3 + saturation[:, None, None] * chroma + crosstalk
    mixing = mixing * (sample_log_uniform(pixels, 0.5, 1.8) ** amount)[:, None, None]
    density = -pixels.clamp(min=0.008).log()
    mixed = (mixing[..., None, None] * density[:, None]).sum(2).clamp(min=0)
    gamma = broadcast_per_image(sample_log_uniform(pixels, 0.75, 1.33) ** amount)
    light = torch.exp(-(mixed**gamma))
    flare = sample_uniform(pixels, -0.12, 0.2) * amount
    faded = sample_uniform(pixels, 0.2, 0.6)
    flare = broadcast_per_image(
        torch.where(sample_bernoulli(pixels, 0.12 * strength), faded, flare)
    )
    tint = sample_normal(pixels, 0.04, 1) + sample_normal(pixels, 0.02, 3) * is_color[:, None]
    light = (light * (1 - flare) + flare) * (0.995 + tint * amount[:, None])[..., None, None]
    sigma = sample_uniform(pixels, 0.4, max_blur) * sample_bernoulli(pixels, 0.6 * amount)
    sharpening = torch.where(sample_bernoulli(pixels, 0.3), sample_uniform(pixels, 1.3, 2.2), 0)
    light = torch.lerp(blur_images(light, sigma), light, broadcast_per_image(sharpening))
    noise = sample_uniform(pixels, 0, 0.022) * sample_bernoulli(pixels, 0.35)
    light = light + torch.randn_like(light[:, :1]) * broadcast_per_image(noise)
    # JPEG stores color at half resolution.
    color = light - light.mean(1, keepdim=True)
    coarse = functional.interpolate(
        functional.avg_pool2d(color, 2), scale_factor=2, mode="bilinear"
    )
    return (light + (coarse - color) * broadcast_per_image(sample_bernoulli(pixels, 0.4))).clamp(
        0, 1
    )


def apply_random_dihedral(images: Tensor) -> Tensor:
    for transformed in (lambda x: x.flip(2), lambda x: x.flip(3), lambda x: x.transpose(2, 3)):
        images = torch.where(
            broadcast_per_image(sample_bernoulli(images, 0.5)), transformed(images), images
        )
    return images


def fill_outside(pixels: Tensor, valid: Tensor) -> Tensor:
    """Make the area outside the image white, as inference does."""
    return 1 - (1 - pixels) * valid
