"""Batch prefetching. Point sampling has low GPU occupancy, so it runs on a side stream."""

from collections.abc import Generator, Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from vote2cap.data.batches import Batch
from vote2cap.model.network import Vote2Cap


def prefetch_batches(
    batches: Iterable[Batch], model: Vote2Cap, device: torch.device
) -> Generator[tuple[Batch, Any], None, None]:
    """Yield `(batch, patches)` on `device`; on CUDA, a side stream prefetches one batch."""

    def prepare_batch(batch: Batch) -> tuple[Batch, Any]:
        batch = Batch(*(tensor.to(device, non_blocking=True) for tensor in batch))
        merged_batch = batch.merge_multiview(model.config.input)
        return merged_batch, model.detector.encoder.find_patches(batch.cloud)

    if device.type != "cuda":
        yield from map(prepare_batch, batches)
        return
    main_stream = torch.cuda.current_stream(device)
    side_stream = torch.cuda.Stream(device, priority=-1)
    pending_inputs = None
    for batch in batches:
        with torch.cuda.stream(side_stream):
            inputs = prepare_batch(batch)
        for tensor in filter(torch.is_tensor, tree_leaves(inputs)):
            tensor.record_stream(main_stream)
        if pending_inputs is not None:
            yield pending_inputs
        main_stream.wait_stream(side_stream)
        pending_inputs = inputs
    if pending_inputs is not None:
        yield pending_inputs
