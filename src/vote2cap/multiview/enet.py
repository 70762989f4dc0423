"""The ENet encoder (Paszke et al., 2016), compatible with the published ScanNet weights."""

import copy
import re
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from vote2cap.errors import InputError
from vote2cap.files import atomic_write
from vote2cap.utils.torch_files import read_torch_file

LABEL_COUNT = 41  # the NYU40 ids, and 0 for unlabelled
_MEAN, _STD = (0.496342, 0.466664, 0.440796), (0.277856, 0.28623, 0.291129)
# The middle convolution of each block in a 128-channel stage: a dilation, or None for 1x5 and 5x1.
_STAGE_DILATIONS = (1, 2, None, 4, 1, 8, None, 16)


def _build_norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=1e-3)


class Bottleneck(nn.Module):
    """A residual block that halves the resolution if `out_channels` differs from `in_channels`."""

    def __init__(
        self, in_channels: int, out_channels: int, dilation: int | None, dropout: float
    ) -> None:
        super().__init__()
        hidden, stride = out_channels // 4, 1 if in_channels == out_channels else 2
        self.extra_channels, self.dropout = out_channels - in_channels, dropout
        middle = (
            [nn.Conv2d(hidden, hidden, 3, padding=dilation, dilation=dilation)]
            if dilation
            else [
                nn.Conv2d(hidden, hidden, (1, 5), padding=(0, 2), bias=False),
                nn.Conv2d(hidden, hidden, (5, 1), padding=(2, 0)),
            ]
        )
        self.branch = nn.Sequential(
            nn.Conv2d(in_channels, hidden, stride, stride, bias=False),
            _build_norm(hidden), nn.PReLU(hidden),
            *middle, _build_norm(hidden), nn.PReLU(hidden),
            nn.Conv2d(hidden, out_channels, 1, bias=False), _build_norm(out_channels),
        )  # fmt: skip
        self.activation = nn.PReLU(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        branch = F.dropout2d(self.branch(x), self.dropout, self.training)
        if self.extra_channels:
            x = F.pad(F.max_pool2d(x, 2), (0, 0, 0, 0, 0, self.extra_channels))
        return self.activation(torch.add(x, branch, alpha=1 - self.dropout))


class ENet(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(_MEAN), persistent=False)
        self.register_buffer("deviation", 255 * torch.tensor(_STD), persistent=False)
        self.stem = nn.Conv2d(3, 13, 3, stride=2, padding=1)
        self.stem_norm, self.stem_activation = _build_norm(16), nn.PReLU(16)
        self.blocks = nn.Sequential(
            *(Bottleneck(channels, 64, 1, 0.01) for channels in (16, 64, 64, 64, 64)),
            Bottleneck(64, 128, 1, 0.1),
            *(Bottleneck(128, 128, dilation, 0.1) for dilation in 2 * _STAGE_DILATIONS),
        )
        self.classifier = nn.Linear(128, LABEL_COUNT, bias=False)

    def forward(self, images: Tensor) -> Tensor:
        """Encode uint8 `images` [F, H, W, 3] as features [F, H / 8, W / 8, 128]."""
        x = ((images - self.mean) / self.deviation).permute(0, 3, 1, 2)  # channels-last strides
        x = torch.cat([self.stem(x), F.max_pool2d(x, 2)], 1)
        return self.blocks(self.stem_activation(self.stem_norm(x))).permute(0, 2, 3, 1)

    def fuse_for_inference(self, device: torch.device) -> "ENet":
        """Return a frozen copy on `device`, with batch norms fused into their convolutions."""
        fused = copy.deepcopy(self).eval().requires_grad_(False)
        for branch in (m.branch for m in list(fused.modules()) if isinstance(m, Bottleneck)):
            for index, (first, second) in enumerate(pairwise(list(branch))):
                if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
                    branch[index] = fuse_conv_bn_eval(first, second)
                    branch[index + 1] = nn.Identity()
        return fused.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def save_enet(enet: ENet, path: Path) -> None:
    weights = {name: tensor.cpu().contiguous() for name, tensor in enet.state_dict().items()}
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(save(weights))


def read_enet(path: Path) -> ENet:
    """Load ENet from `path`: the published scannetv2_enet.pth, or a file from `save_enet`."""
    enet = ENet()
    try:
        if path.suffix == ".safetensors":
            enet.load_state_dict(load_file(path))
        else:
            enet.load_state_dict(_convert_state_dict(read_torch_file(path)))
    except (RuntimeError, AttributeError, TypeError, SafetensorError):
        raise InputError(f"{path}: not an ENet state dict such as scannetv2_enet.pth") from None
    return enet.eval()


def _convert_state_dict(published: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the state dict `published` with its keys renamed to those of `ENet`.

    Its layers 0 to 3 are the stem, 4 to 25 the blocks, and 26 the classifier.
    """
    renames = {"0.0": "stem", "2": "stem_norm", "3": "stem_activation", "26.0": "classifier"}
    weights = {}
    for key, tensor in published.items():
        layer, _, parameter = key.rpartition(".")
        if block := re.fullmatch(r"(\d+)\.(?:0\.0\.(\d)|2)", layer):
            submodule = f"branch.{block[2]}" if block[2] else "activation"
            layer = f"blocks.{int(block[1]) - 4}.{submodule}"
        new_key = f"{renames.get(layer, layer)}.{parameter}"
        weights[new_key] = tensor.flatten(1) if layer == "26.0" else tensor
    return weights
