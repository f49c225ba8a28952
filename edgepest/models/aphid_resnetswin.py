"""Aphid-ResNetSwin: Inception-ResNet-v2 beside Swin-T, each under GCSA. See docs/models.md."""

from typing import cast

import torch
from torch import Tensor, nn

from edgepest.models.attention import GCSA
from edgepest.models.backbones import Pretrained, create_backbone, early_maps, feature_map, normaliser
from edgepest.models.network import Network, Tap

CNN = "inception_resnet_v2.tf_in1k"
SWIN = "swin_tiny_patch4_window7_224"


class Branch(nn.Module):
    def __init__(self, name: str, gcsa: bool, pretrained: Pretrained | None) -> None:
        super().__init__()
        self.backbone = create_backbone(name, pretrained)
        self.normalise = normaliser(self.backbone)
        self.attention = GCSA(self.backbone.num_features) if gcsa else nn.Identity()

    def forward(self, pixels: Tensor) -> Tensor:
        features = feature_map(self.backbone, self.backbone.forward_features(self.normalise(pixels)))
        return cast(Tensor, self.attention(features).mean((2, 3)))


class AphidResNetSwin(Network):
    """The paper's ablations leave out `swin`, `gcsa` or both."""

    def __init__(self, swin: str | None, gcsa: bool, classes: int, pretrained: Pretrained | None) -> None:
        super().__init__()
        self.cnn = Branch(CNN, gcsa, pretrained)
        self.swin = Branch(swin, gcsa, pretrained) if swin else None
        width = sum(branch.backbone.num_features for branch in self._named().values())
        gate = [nn.Linear(width, width // 16), nn.ReLU(), nn.Linear(width // 16, width)] if swin else []
        self.fusion = nn.Sequential(*gate)
        self.head = nn.Sequential(
            nn.Linear(width, 1024), nn.BatchNorm1d(1024), nn.ReLU(), nn.Dropout(0.4), nn.Linear(1024, 512)
        )
        self.classifier = nn.Linear(512, classes)
        for layer in (*self.fusion, *self.head, self.classifier):
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)

    def _named(self) -> dict[str, Branch]:
        return {"Inception-ResNet-v2": self.cnn} | ({"Swin": self.swin} if self.swin else {})

    def embed(self, pixels: Tensor) -> Tensor:
        features = self.cnn(pixels)
        if self.swin:
            joined = torch.cat([features, self.swin(pixels)], 1)
            features = joined * torch.sigmoid(self.fusion(joined))
        return cast(Tensor, self.head(features))

    def pretrained_parts(self) -> list[nn.Module]:
        return [branch.backbone for branch in self._named().values()]

    def textures(self) -> list[Tap]:
        return early_maps(self.cnn.backbone)

    def branches(self) -> dict[str, Tap]:
        return {name: Tap(branch.attention) for name, branch in self._named().items()}
