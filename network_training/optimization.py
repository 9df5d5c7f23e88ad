"""The training loop that every network shares."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

logger = logging.getLogger(__name__)
_CHECKPOINT_SECONDS = 300
_INTERVAL_COUNT = 4  # labels are refreshed between intervals


@dataclass(frozen=True)
class Schedule:
    step_count: int
    batch_size: int
    learning_rate: float  # at its peak
    checkpoint: Path


def create_autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, device.type == "cuda", cache_enabled=False)


def run_network(network: nn.Module, pixels: Tensor) -> Tensor:
    with create_autocast(pixels.device):
        return network(pixels.contiguous(memory_format=torch.channels_last)).float()


def _capture_graph(step: Callable[[], None]) -> Callable[[], None]:
    """Record `step` as a CUDA graph: the networks are so small that launching kernels dominates."""
    torch.backends.cudnn.benchmark = True
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    torch.backends.cudnn.benchmark = False  # the other calls have many shapes
    return graph.replay


def optimize_networks(
    rate_factors: dict[nn.Module, float],
    compute_loss: Callable[[], Tensor],
    schedule: Schedule,
    refresh: Callable[[], None] | None = None,
) -> None:
    """Train each network at its multiple of the learning rate, resuming from the checkpoint.

    `refresh` is called at regular intervals, in evaluation mode, to update the labels in place.
    """
    step_count, checkpoint = schedule.step_count, schedule.checkpoint
    networks = nn.ModuleList(rate_factors).to(memory_format=torch.channels_last)
    device = next(networks.parameters()).device
    groups = [
        {
            "params": [p for p in network.parameters() if (p.ndim > 1) == is_matrix],
            "lr": torch.tensor(1e-8, device=device),
            "peak_lr": factor * schedule.learning_rate,
            "weight_decay": 0.05 * is_matrix,
        }
        for network, factor in rate_factors.items()
        for is_matrix in (True, False)
    ]
    is_cuda = device.type == "cuda"
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True, capturable=is_cuda)
    start_step, loss_sum = 0, torch.zeros((), device=device)
    if checkpoint.exists():
        state = torch.load(checkpoint, device)
        networks.load_state_dict(state["networks"])
        optimizer.load_state_dict(state["optimizer"])
        start_step = state["step"]

    def run_step() -> None:
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        for network in networks:
            nn.utils.clip_grad_norm_(network.parameters(), 3.0)
        optimizer.step()
        loss_sum.add_(loss.detach())

    networks.train()
    step = _capture_graph(run_step) if is_cuda and start_step < step_count else run_step
    interval = -(-step_count // _INTERVAL_COUNT)
    start_time = save_time = time.monotonic()
    loss_sum.zero_()
    for index in range(start_step, step_count):
        if refresh and index and (index % interval == 0 or index == start_step):
            networks.eval()
            refresh()
            networks.train()
        warmup = min((index + 1) / min(150, step_count / 10), 1)
        for group in optimizer.param_groups:
            decay = (1 + math.cos(math.pi * index / step_count)) / 2
            group["lr"].fill_(group["peak_lr"] * warmup * decay)
        step()
        if (index + 1) % interval == 0:
            mean_loss, seconds = loss_sum.item() / interval, time.monotonic() - start_time
            logger.info("%s step %d: loss %.4f, %.0f s", checkpoint, index + 1, mean_loss, seconds)
            loss_sum.zero_()
        if index + 1 == step_count or time.monotonic() - save_time > _CHECKPOINT_SECONDS:
            state = {"networks": networks.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state | {"step": index + 1}, checkpoint.with_suffix(".part"))
            checkpoint.with_suffix(".part").replace(checkpoint)
            save_time = time.monotonic()
    networks.eval()
