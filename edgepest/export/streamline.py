"""A network in a form that computes the same with less moving of data. It is only for export."""

import copy
from typing import Any, cast

import torch
from timm.models.swin_transformer import PatchMerging, window_partition
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from edgepest.core.images import Size
from edgepest.models.aphid_resnetswin import AphidResNetSwin
from edgepest.models.hypest_net import HyPestNet
from edgepest.models.network import Network, Normalise


class _NormaliseRows(nn.Module):
    """Along the picture's rows as they lie in memory, which is also how a first convolution wants them."""

    def __init__(self, normalise: Normalise, width: int) -> None:
        super().__init__()
        self.scale, self.shift = (part.flatten().repeat(width) for part in (normalise.scale, normalise.shift))

    def forward(self, pixels: Tensor) -> Tensor:
        picture = pixels.permute(0, 2, 3, 1)
        rows = picture.flatten(2) * self.scale + self.shift
        return rows.view(picture.shape).permute(0, 3, 1, 2).contiguous()


def _bare(norm: nn.LayerNorm) -> nn.LayerNorm:
    return nn.LayerNorm(list(norm.normalized_shape), norm.eps, elementwise_affine=False)


def _after(norm: nn.LayerNorm, linear: nn.Linear, rows: slice = slice(None), scale: float = 1) -> nn.Linear:
    """Some of a linear layer's outputs, with the gain and offset of the norm before it folded in."""
    weight = linear.weight[rows] * scale
    bias = weight @ norm.bias + (0 if linear.bias is None else linear.bias[rows] * scale)
    folded = nn.Linear(weight.shape[1], len(weight))
    folded.load_state_dict({"weight": weight * norm.weight, "bias": bias})
    return folded


class _Block(nn.Module):
    """Queries, keys and values have a layer each, so that nothing is split and runtimes fuse the rest."""

    def __init__(self, block: Any, bias: Tensor | None = None) -> None:
        """`bias` is for the scores: windows × heads × tokens × tokens, with one window if all are alike."""
        super().__init__()
        attention, width = block.attn, block.attn.proj.in_features
        self.heads, self.bias, self.mix = attention.num_heads, bias, attention.proj
        self.norm = _bare(block.norm1)
        self.query, self.key, self.value = (
            _after(block.norm1, attention.qkv, slice(n * width, (n + 1) * width), scale)
            for n, scale in enumerate((attention.scale, 1, 1))
        )
        self.mlp = nn.Sequential(
            _bare(block.norm2), _after(block.norm2, block.mlp.fc1), block.mlp.act, block.mlp.fc2
        )

    def forward(self, tokens: Tensor) -> Tensor:
        batch, count, width = tokens.shape
        shape = (-1, count if self.bias is None else self.bias.shape[-1], self.heads, width // self.heads)
        normed = self.norm(tokens)
        query, key, value = (layer(normed).view(shape) for layer in (self.query, self.key, self.value))
        scores = query.transpose(1, 2) @ key.permute(0, 2, 3, 1)
        if self.bias is not None:
            scores = scores + (self.bias.repeat(batch, 1, 1, 1) if len(self.bias) > 1 else self.bias)
        attended = (scores.softmax(-1) @ value.transpose(1, 2)).transpose(1, 2)
        tokens = tokens + self.mix(attended.reshape(tokens.shape))
        return cast(Tensor, tokens + self.mlp(tokens))


class _Reorder(nn.Module):
    def __init__(self, held: Tensor, wanted: Tensor) -> None:
        super().__init__()
        self.rows = None if held.equal(wanted) else held.argsort()[wanted]

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens if self.rows is None else tokens.index_select(1, self.rows)


class _OnTokens(nn.Sequential):
    """Steps on a grid of features as one list. Given a grid, OpenVINO would turn it to normalise it."""

    def forward(self, grid: Tensor) -> Tensor:
        return cast(Tensor, super().forward(grid.flatten(1, 2)).view(grid.shape))


def _in_window_order(blocks: Any) -> nn.Module:
    """A Swin block shifts its tokens, cuts them into windows, and undoes both. One move does as well."""
    height, width = blocks[0].input_resolution
    held = plain = torch.arange(height * width)
    steps: list[nn.Module] = []
    for block in blocks:
        shifted = plain.view(1, height, width, 1).roll([-shift for shift in block.shift_size], (1, 2))
        wanted, bias = window_partition(shifted, block.window_size).flatten(), block.attn._get_rel_pos_bias()
        bias = bias if block.attn_mask is None else bias + block.attn_mask[:, None]
        steps += [_Reorder(held, wanted), _Block(block, bias)]
        held = wanted
    return _OnTokens(*steps, _Reorder(held, plain))


def _streamline_swin(swin: Any) -> None:
    swin.patch_embed.norm = _OnTokens(swin.patch_embed.norm)
    for stage in swin.layers:
        stage.blocks, merging = _in_window_order(stage.blocks), cast(Any, stage.downsample)
        if isinstance(merging, PatchMerging):
            merging.reduction = _after(merging.norm, merging.reduction)
            merging.norm = _OnTokens(_bare(merging.norm))


@torch.no_grad()
def streamlined(network: Network, size: Size) -> Network:
    """A copy. timm's transformers have many options, so only the two papers' own are rewritten."""
    network = copy.deepcopy(network)
    for name, layer in list(network.named_modules()):
        if isinstance(layer, Normalise):
            network.set_submodule(name, _NormaliseRows(layer, size.width))
        elif isinstance(layer, Block) and isinstance(network, HyPestNet):
            network.set_submodule(name, _Block(layer))
    if isinstance(network, AphidResNetSwin) and network.swin:
        _streamline_swin(network.swin.backbone)
    return network.eval()
