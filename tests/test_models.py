import pytest
import timm
import torch
from safetensors.torch import save_file
from support import TINY
from torch.utils.flop_counter import FlopCounterMode

from edgepest.core.errors import BadInput
from edgepest.core.images import Size
from edgepest.models.attention import GCSA
from edgepest.models.backbones import Pretrained
from edgepest.models.catalogue import Architecture


@pytest.mark.parametrize(
    ("name", "millions", "gmacs"), [("aphid-resnetswin", 107, 11.6), ("hypest-net", 1.62, 0.79)]
)
def test_the_published_architectures_have_their_stated_size(name, millions, gmacs):
    with torch.device("meta"):
        network = Architecture.named(name).build(4).eval()
        with FlopCounterMode(display=False) as counter:
            scores, _ = network(torch.zeros(1, 224, 224, 3, dtype=torch.uint8))
    assert scores.shape == (1, 4)
    assert sum(p.numel() for p in network.parameters()) / 1e6 == pytest.approx(millions, rel=0.005)
    assert counter.get_total_flops() / 2e9 == pytest.approx(gmacs, rel=0.07)


def test_each_branch_is_normalised_for_its_own_weights():
    network = Architecture.named("aphid-resnetswin").build(4)
    white = torch.full((1, 3, 1, 1), 255.0)
    assert network.cnn.normalise(white).flatten().tolist() == pytest.approx([1, 1, 1])
    assert network.swin.normalise(white).flatten().tolist() == pytest.approx([2.249, 2.429, 2.64], abs=1e-3)


def test_gcsa_shuffles_in_four_groups_around_a_residual():
    block = GCSA(56).eval()
    for parameter in block.parameters():
        torch.nn.init.zeros_(parameter)  # both gates then pass a half
    features = torch.randn(2, 56, 3, 3)
    torch.testing.assert_close(block(features), features + torch.channel_shuffle(features, 4) / 4)


def test_weights_come_from_a_local_folder(tmp_path):
    published = timm.create_model(TINY)
    with pytest.raises(BadInput, match=f"{TINY}.safetensors"):
        Architecture.named(TINY).build(3, Pretrained(tmp_path))
    save_file(published.state_dict(), tmp_path / f"{TINY}.safetensors")
    network = Architecture.named(TINY).build(3, Pretrained(tmp_path))
    assert torch.equal(network.backbone.conv1[0].weight, published.conv1[0].weight)
    (tmp_path / f"{TINY}.safetensors").write_text("not weights")
    with pytest.raises(BadInput, match="does not hold weights"):
        Architecture.named(TINY).build(3, Pretrained(tmp_path))


@pytest.mark.parametrize("name", ["resnet19", "resnet18.no_such_tag", "", "../x"])
def test_an_unknown_name_is_refused(name):
    with pytest.raises(BadInput, match="There is no model"):
        Architecture.named(name)


def test_compact_keeps_an_areas_shape_and_pixels():
    size = Architecture.named("compact").input_size
    assert size("area", Size(320, 320)) == size("area", Size(3000, 3000)) == (320, 320)
    assert size("area", Size(2048, 1024)) == (448, 224)
    assert size("whole", Size(2048, 1024)) == (320, 320)
