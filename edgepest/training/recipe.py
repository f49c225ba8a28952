"""Training settings: our defaults, the papers' own, and recipe files."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from edgepest.core.errors import BadInput
from edgepest.core.settings import Record, read_toml
from edgepest.models.catalogue import APHID, COUNTER, HYPEST, paper_of

Share = Annotated[float, Field(ge=0, lt=1)]
Rate = Annotated[float, Field(ge=0, le=1)]
Change = Literal[
    "turn", "roll", "reframe", "light", "flip", "tilt", "rotate", "zoom", "brightness", "jitter", "grey"
]


class Recipe(Record):
    """docs/recipes.md explains each key."""

    format_version: Literal[1] = 1
    epochs: Annotated[int, Field(ge=0, le=100_000)] = 30
    batch: Annotated[int, Field(ge=2, le=4096)] = 16
    optimiser: Literal["adamw", "adam"] = "adamw"
    rate: Rate = 5e-4
    backbone_rate: Rate = 1e-4
    final_rate: Rate = 0.0
    schedule: Literal["cosine", "plateau"] = "cosine"
    warm_up: Share = 0.06
    weight_decay: Annotated[float, Field(ge=0, le=10)] = 0.05
    dropout: Share | None = None
    freeze_norms: bool = True
    probe: bool = False
    keep: Literal["settled", "lowest"] = "settled"
    patience: Annotated[int, Field(ge=1)] = 10
    label_smoothing: Share = 0.0
    augment: list[Change] | None = None
    mixup: Annotated[float, Field(ge=0)] = 0.0
    cutmix: Annotated[float, Field(ge=0)] = 0.0
    gan_share: Annotated[float, Field(ge=0, le=10)] = 0.0
    gan_steps: Annotated[int, Field(ge=1)] = 2000
    val_share: Annotated[float, Field(gt=0, le=0.5)] = 0.15
    test_share: Annotated[float, Field(ge=0, le=0.4)] = 0.0
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    def changed(self, **settings: Any) -> "Recipe":
        """With the settings that are not None."""
        return self.model_copy(update={key: value for key, value in settings.items() if value is not None})

    @property
    def suits_counter(self) -> bool:
        """The counter moves its own crops, with their insects, and has no labels to mix or invent."""
        moves = set(self.augment or ()) - {"light", "brightness", "jitter", "grey"}
        return not (moves or self.mixup or self.cutmix or self.gan_share or self.probe)

    def to_toml(self) -> str:
        fields = self.model_dump(exclude_none=True)
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())


DEFAULT, PAPER, PROBE = "default", "paper", "probe"
GAN_SHARE = 0.14
_AS_PUBLISHED = Recipe(optimiser="adam", warm_up=0, freeze_norms=False, keep="lowest")
_PRESETS = {
    APHID: _AS_PUBLISHED.changed(
        epochs=100,
        rate=1e-3,
        backbone_rate=1e-3,
        final_rate=1e-6,
        weight_decay=5e-4,
        label_smoothing=0.1,
        augment=["rotate", "jitter", "grey"],
        gan_share=GAN_SHARE,
        val_share=0.2,
    ),
    HYPEST: _AS_PUBLISHED.changed(
        batch=32,
        rate=1e-4,
        backbone_rate=1e-4,
        schedule="plateau",
        weight_decay=1e-5,
        augment=["flip", "tilt", "zoom", "brightness"],
        mixup=0.2,
        cutmix=1.0,
        val_share=0.2,
        test_share=0.1,
    ),
    PROBE: Recipe(epochs=0, probe=True),
}


def _default(model: str, pretrained: bool, for_classes: bool) -> Recipe:
    if model == COUNTER:
        return Recipe(epochs=40, batch=8, rate=8e-4, backbone_rate=8e-4, freeze_norms=False, patience=40)
    if paper_of(model) == HYPEST or not pretrained:
        return Recipe(epochs=80, rate=7e-4, backbone_rate=7e-4, freeze_norms=False, patience=25)
    if paper_of(model) == APHID:
        return Recipe(epochs=20, rate=1e-4, backbone_rate=5e-5)
    return Recipe(probe=for_classes)  # published features already tell species apart, but not grades


class _RecipeFile(Recipe):
    base: str = DEFAULT


def _preset(name: str, model: str, pretrained: bool, for_classes: bool) -> Recipe | None:
    if name == PAPER and not paper_of(model):
        raise BadInput(f"{model} is from neither paper. Name the recipe: {APHID} or {HYPEST}.")
    if name == DEFAULT:
        return _default(model, pretrained, for_classes)
    return _PRESETS.get(str(paper_of(model)) if name == PAPER else name)


def find_recipe(name: str, model: str, pretrained: bool, for_classes: bool = False) -> Recipe:
    """A preset, or a TOML file of changes to one."""
    names = ", ".join([DEFAULT, PAPER, *_PRESETS])
    if preset := _preset(name, model, pretrained, for_classes):
        return preset
    if not Path(name).is_file():
        raise BadInput(f"There is no recipe {name}. Give a TOML file or one of: {names}.")
    file = read_toml(Path(name), _RecipeFile)
    if not (base := _preset(file.base, model, pretrained, for_classes)):
        raise BadInput(f"{name}: base '{file.base}' is not a preset. Use one of: {names}.")
    return base.changed(**file.model_dump(exclude_unset=True, exclude={"base"}))
