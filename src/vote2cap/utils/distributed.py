"""Collective operations between the ranks that torchrun starts; no-ops in a single process."""

import gc
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


@contextmanager
def init_process_group(device: torch.device) -> Iterator[None]:
    """Initialise the default process group, and destroy it when the block ends.

    CPU tensors such as flags use gloo even in GPU training, so reading one does not synchronise a
    GPU.
    """
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    yield
    gc.collect()  # NCCL would hang while CUDA graphs that captured its collectives exist
    dist.destroy_process_group()


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def all_reduce_sum(values: Tensor) -> Tensor:
    if get_world_size() > 1:
        values = values.detach().clone()
        dist.all_reduce(values)
    return values


def get_loss_normalizer(count: Tensor) -> Tensor:
    """Return the sum of `count` over ranks (at least 1), divided by the world size.

    Dividing each rank's loss sum by it makes the mean over ranks equal the global mean.
    """
    return all_reduce_sum(count).clamp(min=1) / get_world_size()


def average_gradients(weights: Iterable[Tensor]) -> None:
    """Average gradients over ranks in one all-reduce without hooks, for CUDA graph capture."""
    if get_world_size() == 1:
        return
    trainable = [weight for weight in weights if weight.requires_grad]
    gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in trainable]
    flat_gradients = torch.cat([gradient.flatten() for gradient in gradients])
    dist.all_reduce(flat_gradients)
    means = flat_gradients.div_(get_world_size()).split([w.numel() for w in trainable])
    for weight, mean in zip(trainable, means):
        weight.grad = mean.view_as(weight)


def all_gather_object(value: T) -> list[T]:
    values = [value] * get_world_size()
    if get_world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def broadcast_from_rank0(tensors: Iterable[Tensor]) -> None:
    if get_world_size() > 1:
        for tensor in tensors:
            dist.broadcast(tensor, 0)
