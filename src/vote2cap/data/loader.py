"""Loading of training batches in worker processes.

Multiview features are 90% of a batch's bytes. Sent through the workers' shared memory, they would
cost one thread 40 ms per batch to map, copy and free. So workers send only point indices.
"""

import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch
from threadpoolctl import threadpool_limits
from torch.utils.data import DataLoader

from vote2cap.data.batches import Batch, TrainingBatches
from vote2cap.data.point_sampling import gather_multiview
from vote2cap.data.scene import create_scene_rng


def load_batches(
    batches: TrainingBatches, first_step: int, workers: int, device: torch.device
) -> Iterator[Batch]:
    """Yield the batches from `first_step` on, in host memory that is pinned if `device` is CUDA."""
    steps, pinned, config = range(first_step, len(batches)), device.type == "cuda", batches.config
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        # Forked workers share the scenes. Python 3.14's default would copy them into each, and a
        # spawned one aborts ("terminate called") if it exits while its thread sends a batch.
        multiprocessing_context="fork" if workers else None,
        worker_init_fn=_init_worker,
        pin_memory=pinned,
    )

    def fill_multiview(scene_epoch: tuple, point_indices: torch.Tensor, out: torch.Tensor) -> None:
        scene, epoch = scene_epoch
        rng = create_scene_rng("frames", batches.seed, scene.name, epoch)
        if rng.random() < config.multiview_dropout:
            out.numpy().fill(0)
        else:
            gather_multiview(scene, point_indices.numpy(), out.numpy())

    iterator = iter(loader)
    try:
        with ThreadPoolExecutor(max(workers, 1)) as executor:
            for step, batch in zip(steps, iterator):
                if config.multiview_width:
                    shape = *batch.rows.shape, config.multiview_width
                    features = torch.empty(shape, dtype=torch.float16, pin_memory=pinned)
                    scene_epochs = batches.get_scene_epochs(step)[batches.rank_slice]
                    list(executor.map(fill_multiview, scene_epochs, batch.rows, features))
                    batch = batch._replace(multiview=features)
                yield batch
    finally:
        if workers:  # they ignore the SIGTERM that Python would send them on exit
            iterator._shutdown_workers()  # type: ignore[attr-defined]


def _init_worker(worker_id: int) -> None:
    threadpool_limits(1, "blas")  # otherwise NumPy starts a full thread pool in every worker
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a terminated worker would fail the last step
