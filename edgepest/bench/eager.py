"""PyTorch as it comes, as a back end: the baseline for exported graphs, and a teacher's."""

import torch

from edgepest.core.errors import BackendUnavailable
from edgepest.core.images import Pixels
from edgepest.models.network import Network
from edgepest.runtime.backends.protocol import Outputs


class Eager:
    def __init__(self, network: Network, device: str) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise BackendUnavailable("Skipped PyTorch on the GPU: this build of torch cannot use it.")
        self._network, self._device = network.to(device).eval(), device

    @torch.inference_mode()
    def infer(self, images: Pixels) -> Outputs:
        outputs = zip(
            self._network.outputs, self._network(torch.from_numpy(images).to(self._device)), strict=True
        )
        return {name: values.float().cpu().numpy() for name, values in outputs}  # `cpu` waits for the GPU

    def close(self) -> None:
        del self._network
