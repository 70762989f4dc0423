"""CUDA graph capture: a step has thousands of small kernels, so launch overhead dominates."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

T = TypeVar("T")


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    static_inputs: list[Tensor]
    static_outputs: Any


class CudaGraphRunner(Generic[T]):
    """Runs `function` through one CUDA graph per set of input shapes, or eagerly on a CPU.

    `function` must take and return pytrees of tensors, and never synchronise with the GPU.
    For each set of shapes, the first call runs eagerly and the second captures the graph, which
    is replayed from then on. If `function` contains collectives, all ranks must encounter a new
    set of shapes in the same call.
    """

    def __init__(self, function: Callable[..., T]) -> None:
        self._function = function
        self._graphs: dict[tuple[torch.Size, ...], _CapturedGraph | None] = {}
        self._memory_pool: Any = None  # shared by all graphs, as only one runs at a time

    def __call__(self, *arguments: Any) -> T:
        tensors = tree_leaves(arguments)
        shapes = tuple(tensor.shape for tensor in tensors)
        if not tensors[0].is_cuda:
            return self._function(*arguments)
        if shapes not in self._graphs:
            self._graphs[shapes] = None
            return self._function(*arguments)
        captured = self._graphs[shapes] = self._graphs[shapes] or self._capture_graph(arguments)
        for static_input, tensor in zip(captured.static_inputs, tensors):
            static_input.copy_(tensor)
        captured.graph.replay()
        return tree_map(torch.clone, captured.static_outputs)

    def _capture_graph(self, arguments: tuple[Any, ...]) -> _CapturedGraph:
        graph, inputs = torch.cuda.CUDAGraph(), tree_map(torch.clone, arguments)
        # "thread_local", because the data loader's thread keeps pinning memory during capture.
        with torch.cuda.graph(graph, self._memory_pool, capture_error_mode="thread_local"):
            outputs = self._function(*inputs)
        self._memory_pool = graph.pool()
        return _CapturedGraph(graph, tree_leaves(inputs), outputs)
