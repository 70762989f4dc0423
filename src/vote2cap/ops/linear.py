"""Linear layers that use oneDNN on CPU, since torch's float32 MKL runs at half speed on AMD."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_ONEDNN_MIN_MULTIPLIES = 2**23  # oneDNN compiles a kernel for each new shape


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear`, using oneDNN for large CPU products that need no gradient."""
    if x.is_cpu and _should_use_onednn(x, weight):
        x, weight = x.contiguous(), weight.contiguous()  # strided inputs are 1,000 times slower
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def _should_use_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        _HAS_AVX512
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
        and x.dtype == weight.dtype == torch.float32
        and x.numel() * len(weight) >= _ONEDNN_MIN_MULTIPLIES
    )


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return apply_linear(x, self.weight, self.bias)
