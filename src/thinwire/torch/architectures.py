"""The networks that come built in."""

from collections import OrderedDict

from torch import Tensor, nn


def cnn(classes: int = 10, channels: int = 3) -> nn.Module:
    """Three convolutions and a linear layer: 66,570 parameters for CIFAR-10."""
    layers: list[nn.Module] = []
    for width, wider in [(channels, 32), (32, 64), (64, 64)]:
        layers += [
            nn.Conv2d(width, wider, 3, padding=1),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(1024, classes))


def resnet18(classes: int = 10, channels: int = 3, *, imagenet: bool = False) -> nn.Sequential:
    """He et al. 2016, for small images or with ImageNet's stem. Names are those of timm."""
    layers: dict[str, nn.Module] = {
        "conv1": _convolution(channels, 64, *((7, 2) if imagenet else (3, 1))),
        "bn1": nn.BatchNorm2d(64),
        "relu": nn.ReLU(inplace=True),
        "maxpool": nn.MaxPool2d(3, 2, 1) if imagenet else nn.Identity(),
    }
    for number, (width, wider) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], start=1):
        layers[f"layer{number}"] = nn.Sequential(_Block(width, wider), _Block(wider, wider))
    layers |= {
        "pool": nn.AdaptiveAvgPool2d(1),
        "flatten": nn.Flatten(),
        "fc": nn.Linear(512, classes),
    }
    return nn.Sequential(OrderedDict(layers))


class _Block(nn.Module):
    def __init__(self, width: int, wider: int) -> None:
        super().__init__()
        stride = wider // width
        self.conv1, self.bn1 = _convolution(width, wider, 3, stride), nn.BatchNorm2d(wider)
        self.conv2, self.bn2 = _convolution(wider, wider, 3, 1), nn.BatchNorm2d(wider)
        shortcut = (
            (_convolution(width, wider, 1, stride), nn.BatchNorm2d(wider)) if stride > 1 else ()
        )
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, images: Tensor) -> Tensor:
        inner = self.bn2(self.conv2(self.bn1(self.conv1(images)).relu_()))
        return (inner + self.downsample(images)).relu_()


def _convolution(width: int, wider: int, size: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(width, wider, size, stride, size // 2, bias=False)
