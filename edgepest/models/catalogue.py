"""Model names, and the networks that they stand for."""

import math
from dataclasses import dataclass
from pathlib import Path

import timm
from safetensors.torch import load_file, save_file

from edgepest.core.errors import BadInput
from edgepest.core.folder import ModelFolder
from edgepest.core.framing import View
from edgepest.core.images import Size
from edgepest.models.aphid_resnetswin import SWIN, AphidResNetSwin
from edgepest.models.backbones import Pretrained, SingleBackbone
from edgepest.models.counter import InsectCounter
from edgepest.models.hypest_net import HyPestNet
from edgepest.models.network import Network

APHID, HYPEST, COMPACT, COUNTER = "aphid-resnetswin", "hypest-net", "compact", "counter"
_COUNTER_BACKBONE = "resnet18.a1_in1k"
COMPACT_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
PAPER_INPUT = Size(224, 224)
_COMPACT_SIDE = 320
_STRIDE = 32


_APHID_PARTS = {  # Swin, GCSA
    APHID: (True, True),
    "aphid-cnn": (False, False),
    "aphid-cnn-gcsa": (False, True),
    "aphid-cnn-swin": (True, False),
}
_HYPEST_PARTS = {  # attention, transformer
    HYPEST: (True, True),
    "hypest-cnn": (False, False),
    "hypest-cnn-attention": (True, False),
}
_LARGEST_OWN_SIDE = 384


def paper_of(name: str) -> str | None:
    """The published model that this is, or is an ablation of."""
    return APHID if name in _APHID_PARTS else HYPEST if name in _HYPEST_PARTS else None


@dataclass(frozen=True)
class Architecture:
    name: str
    backbone: str | None

    @classmethod
    def named(cls, name: str, swin_weights: str = "ms_in1k") -> "Architecture":
        backbones = {
            APHID: f"{SWIN}.{swin_weights}",
            HYPEST: None,
            COMPACT: COMPACT_BACKBONE,
            COUNTER: _COUNTER_BACKBONE,
        }
        backbone = backbones.get(paper_of(name) or name, name)
        try:
            known = backbone is None or timm.get_pretrained_cfg(backbone) or timm.is_model(backbone)
        except RuntimeError:  # a known model with an unknown weights tag
            known = False
        if not known:
            raise BadInput(
                f"There is no model {backbone}. Use {COMPACT}, {COUNTER}, {APHID}, {HYPEST} or a timm name."
            )
        return cls(name, backbone)

    def build(self, classes: int, pretrained: Pretrained | None = None, size: Size | None = None) -> Network:
        if self.backbone is None:
            return HyPestNet(classes, *_HYPEST_PARTS[self.name])
        if self.name == COUNTER:
            return InsectCounter(self.backbone, classes, pretrained)
        if self.name in _APHID_PARTS:
            swin, gcsa = _APHID_PARTS[self.name]
            return AphidResNetSwin(self.backbone if swin else None, gcsa, classes, pretrained)
        return SingleBackbone(self.backbone, classes, pretrained, size)

    def input_size(self, view: View, photo: Size, asked: Size | None = None) -> Size:
        if paper_of(self.name):
            if asked not in (None, PAPER_INPUT):
                raise BadInput(f"{self.name} takes only {PAPER_INPUT}. Leave the size out.")
            return PAPER_INPUT
        if asked:
            return asked
        if self.name == COMPACT and view == "whole":
            return Size(_COMPACT_SIDE, _COMPACT_SIDE)
        if self.name == COMPACT:
            # Small insects need their pixels: keep the photos' shape, and their size up to a limit.
            shrink = min(1, _COMPACT_SIDE / math.sqrt(photo.width * photo.height))
            return Size(*(max(2, round(side * shrink / _STRIDE)) * _STRIDE for side in photo))
        config = timm.get_pretrained_cfg(self.name)
        if not config or max(config.input_size) > _LARGEST_OWN_SIDE:
            return PAPER_INPUT
        return Size(config.input_size[2], config.input_size[1])


def save_weights(network: Network, path: Path) -> None:
    save_file({name: value.cpu().contiguous() for name, value in network.state_dict().items()}, path)


def load_network(folder: ModelFolder) -> Network:
    manifest = folder.manifest
    weights = load_file(folder.file("weights"))
    architecture = Architecture(manifest.architecture, manifest.backbone)
    network = architecture.build(len(manifest.labels), size=manifest.framing.input_size)
    network.load_state_dict(weights)
    return network.eval()
