"""The built-in ResNet on amplitudes alone, which shows what the phase of its input costs or gains."""

from torch import Tensor, nn

import polsweep


class ResNet(nn.Module):
    needs_fresh_norms = True

    def __init__(self, in_channels: int, num_classes: int, width: int, depth: int, sampling: str, domain: str) -> None:
        super().__init__()
        options = {"width": width, "depth": depth, "sampling": sampling, "domain": domain}
        self.network = polsweep.create_model("resnet", in_channels=in_channels, num_classes=num_classes, **options)

    def forward(self, z: Tensor) -> Tensor:
        """Map complex64 (N, C, H, W) patches to real (N, classes) logits, with every phase set to zero."""
        return self.network(z.abs().to(z.dtype))
