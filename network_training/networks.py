"""The architectures. Each takes channels-first values from 0 to 1, where background is 1."""

from pathlib import Path

import timm
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from network_training.labels import CLASS_NAMES

DETECTOR_STRIDE = 4
SCALE_STRIDE = 16
PATCH_SIZE = 64
QUALITY_CLASS_COUNT = 6
EMBEDDING_SIZE = 64
TEACHER_BACKBONE = "convnext_tiny.fb_in22k_ft_in1k"
CLASSIFIER_BACKBONE = "resnet18.tv_in1k"


def make_block(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    # An even kernel keeps the downsampled grid centered, so that a flip does not shift the output.
    kernel = 3 if stride == 1 else 2 * stride
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, max(stride // 2, 1), bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = make_block(width, width)[:2]

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.branch(x))


class DecoderBlock(nn.Module):
    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        self.projection = nn.Conv2d(coarse, fine, 1)
        self.block = make_block(fine, fine)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        return self.block(fine + functional.interpolate(self.projection(coarse), scale_factor=2))


def make_stage(inputs: int, outputs: int, depth: int, stride: int = 2) -> nn.Sequential:
    residuals = (Residual(outputs) for _ in range(depth))
    return nn.Sequential(make_block(inputs, outputs, stride), *residuals)


class Detector(nn.Module):
    """A U-Net that outputs a heat map of epithelial nuclei, one logit per 2 µm."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(make_block(3, 16, 2), make_stage(16, 32, 1))
        self.middle = make_stage(32, 48, 2)
        self.coarse = make_stage(48, 96, 2)
        self.to_middle = DecoderBlock(96, 48)
        self.to_fine = DecoderBlock(48, 32)
        self.head = nn.Conv2d(32, 1, 1)
        nn.init.constant_(self.head.bias, -4)

    def forward(self, pixels: Tensor) -> Tensor:
        fine = self.fine(1 - pixels)
        middle = self.middle(fine)
        return self.head(self.to_fine(self.to_middle(self.coarse(middle), middle), fine))[:, 0]


class Segmenter(nn.Module):
    """A U-Net from a foveated RGBA patch to logits of its central nucleus and cell."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = make_block(4, 16, 2)
        # The patch is centered and foveated, so a pixel's position is informative.
        self.position = nn.Parameter(torch.zeros(1, 16, PATCH_SIZE // 2, PATCH_SIZE // 2))
        stages = make_stage(16, 32, 2), make_stage(32, 64, 2), make_stage(64, 96, 2)
        self.encoder = nn.ModuleList([Residual(16), *stages])
        self.decoder = nn.ModuleList(DecoderBlock(*pair) for pair in ((96, 64), (64, 32), (32, 16)))
        self.head = nn.Sequential(nn.Conv2d(16, 8, 3, padding=1), nn.PixelShuffle(2))

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.stem(1 - pixels)
        x = x + self.position.to(x.dtype)
        levels = [x := stage(x) for stage in self.encoder]
        for block, level in zip(self.decoder, levels[-2::-1], strict=True):
            x = block(x, level)
        return self.head(x).permute(0, 2, 3, 1)


class QualityNetwork(nn.Sequential):
    """From a foveated RGBA patch to a logit per quality class."""

    def __init__(self) -> None:
        super().__init__(
            make_block(4, 16, 2),
            make_stage(16, 32, 1),
            make_stage(32, 48, 1),
            make_block(48, 64, 2),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(64, QUALITY_CLASS_COUNT),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        return super().forward(1 - pixels)


class ScaleNetwork(nn.Sequential):
    """From an image at 1 µm per pixel to a map of the log zoom and of its log precision."""

    def __init__(self) -> None:
        super().__init__(
            make_block(3, 16, 2),
            make_stage(16, 32, 1),
            make_stage(32, 64, 2),
            make_stage(64, 96, 2),
            nn.Conv2d(96, 2, 1),
        )
        nn.init.constant_(self[-1].bias[1:], -2)

    def forward(self, pixels: Tensor) -> Tensor:
        return super().forward(1 - pixels).permute(0, 2, 3, 1)


class PatchClassifier(nn.Module):
    """From a foveated patch to class logits, followed by an embedding."""

    def __init__(self, backbone: nn.Module, channel_count: int, input_size: int = 0) -> None:
        super().__init__()
        self.backbone, self.input_size = backbone, input_size
        self.embedding = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(2 * channel_count, EMBEDDING_SIZE)
        )
        self.head = nn.Linear(EMBEDDING_SIZE, len(CLASS_NAMES))

    def forward(self, pixels: Tensor) -> Tensor:
        darkness = 1 - pixels
        if self.input_size:
            darkness = functional.interpolate(darkness, self.input_size, mode="bilinear")
        features = self.backbone(darkness)
        margin = (features.shape[2] - 1) // 2
        center = features[..., margin:-margin, margin:-margin]
        embedding = self.embedding(torch.cat([features.mean((2, 3)), center.mean((2, 3))], 1))
        return torch.cat([self.head(embedding), embedding], 1)


def save_weights(network: nn.Module, path: Path) -> None:
    state = network.state_dict().items()
    save_file({k: (v.half() if v.ndim > 1 else v).contiguous().cpu() for k, v in state}, path)


def _create_backbone(name: str, weights_directory: str | None, **options: float) -> nn.Module:
    """Load `name` from the model hub, or from NAME.safetensors. With "", it stays untrained."""
    model = timm.create_model(name, pretrained=weights_directory is None, **options)
    if weights_directory:
        model.load_state_dict(load_file(f"{weights_directory}/{name}.safetensors"), strict=False)
    return model


def _adapt_stem(convolution: nn.Conv2d) -> Tensor:
    """Let ImageNet weights take darkness as input. Return the offset that the outputs lose."""
    offset = 2.2 * convolution.weight.data.sum((1, 2, 3))
    convolution.weight.data *= -4.4
    return offset


def create_teacher(weights_directory: str | None) -> PatchClassifier:
    model = _create_backbone(TEACHER_BACKBONE, weights_directory, drop_path_rate=0.15)
    model.stem[0].bias.data += _adapt_stem(model.stem[0])
    backbone = nn.Sequential(model.stem, model.stages, model.head.norm)
    return PatchClassifier(backbone, 768, input_size=96)


def create_classifier(weights_directory: str | None) -> PatchClassifier:
    model = _create_backbone(CLASSIFIER_BACKBONE, weights_directory)
    model.bn1.running_mean -= _adapt_stem(model.conv1)
    parts = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3")
    return PatchClassifier(nn.Sequential(*(getattr(model, part) for part in parts)), 256)


def create_prefilter() -> PatchClassifier:
    """Create the small classifier that settles plainly benign candidates."""
    stages = make_stage(3, 32, 1, 4), make_stage(32, 64, 1), make_stage(64, 96, 1)
    return PatchClassifier(nn.Sequential(*stages), 96)
