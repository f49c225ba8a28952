"""timm backbones, with weights from the model hub or a local folder."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import constants as hub_constants
from safetensors import SafetensorError
from torch import Tensor, nn

from edgepest.core.errors import BadInput
from edgepest.core.images import Size
from edgepest.models.network import Network, Normalise, Tap

_MAX_HUB_TIMEOUT_S = 86_400
"""httpcore2 passes a connect timeout to epoll, which raises OverflowError above 24 days."""


@dataclass(frozen=True)
class Pretrained:
    """Where published weights come from: `folder`, or the model hub without one."""

    folder: Path | None = None


def _local_file(folder: Path, name: str) -> Path:
    for path in (folder / f"{name}.safetensors", folder / name / "model.safetensors"):
        if path.is_file():
            return path
    raise BadInput(
        f"{folder} has no weights for {name}. Save model.safetensors from huggingface.co/timm/{name} "
        f"there as {name}.safetensors."
    )


def create_backbone(name: str, pretrained: Pretrained | None, size: Size | None = None) -> Any:
    """A timm model without its classifier."""
    settings: dict[str, Any] = {"num_classes": 0}
    config = timm.get_pretrained_cfg(name)
    if size and config and config.fixed_input_size and config.input_size[1:] != (size.height, size.width):
        settings["img_size"] = (size.height, size.width)
    if pretrained is None:
        return timm.create_model(name, **settings)
    file = _local_file(pretrained.folder, name) if pretrained.folder else None
    overlay = {"file": str(file), "custom_load": False} if file else None
    hub_constants.HF_HUB_ETAG_TIMEOUT = min(hub_constants.HF_HUB_ETAG_TIMEOUT, _MAX_HUB_TIMEOUT_S)
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **settings)
    except (OSError, RuntimeError, SafetensorError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        if file:
            raise BadInput(f"{file} does not hold weights for {name} ({cause}). Download it again.") from None
        raise BadInput(
            f"The weights of {name} could not be downloaded ({cause}). Check the connection, "
            "give a folder that has them with --weights, or pass --no-pretrained."
        ) from None


def normaliser(backbone: Any) -> Normalise:
    return Normalise(backbone.pretrained_cfg["mean"], backbone.pretrained_cfg["std"])


def feature_map(backbone: Any, features: Tensor) -> Tensor:
    """A timm model's features as NCHW."""
    if features.ndim == 3:
        rows, columns = backbone.patch_embed.grid_size
        return features[:, -rows * columns :].transpose(1, 2).unflatten(2, (rows, columns))  # type: ignore[no-any-return]
    return features.permute(0, 3, 1, 2) if getattr(backbone, "output_fmt", "NCHW") == "NHWC" else features


def early_maps(backbone: Any) -> list[Tap]:
    stages = (stage for stage in getattr(backbone, "feature_info", ()) if stage["reduction"] in (4, 8))
    layers = dict(backbone.named_modules())
    return [Tap(layers[s["module"]], partial(feature_map, backbone)) for s in stages if s["module"] in layers]


class SingleBackbone(Network):
    """Any timm model under a linear classifier."""

    def __init__(self, name: str, classes: int, pretrained: Pretrained | None, size: Size | None) -> None:
        super().__init__()
        self.backbone = create_backbone(name, pretrained, size)
        self.normalise = normaliser(self.backbone)
        self.last_map = nn.Identity()
        self.head = nn.Dropout(0.0)
        features = getattr(self.backbone, "head_hidden_size", None) or self.backbone.num_features
        self.classifier = nn.Linear(features, classes)
        nn.init.normal_(self.classifier.weight, std=0.01)

    def embed(self, pixels: Tensor) -> Tensor:
        features = self.last_map(self.backbone.forward_features(self.normalise(pixels)))
        embedding: Tensor = self.head(self.backbone.forward_head(features))
        return embedding

    def pretrained_parts(self) -> list[nn.Module]:
        return [self.backbone]

    def textures(self) -> list[Tap]:
        return early_maps(self.backbone)

    def branches(self) -> dict[str, Tap]:
        # A ViT answers from its class token, so the patches last count on their way into the last block.
        by_token = getattr(self.backbone, "global_pool", None) == "token"
        layer = self.backbone.blocks[-1].norm1 if by_token else self.last_map
        return {"backbone": Tap(layer, partial(feature_map, self.backbone), by_token)}
