"""Any PyTorch model as a problem. This package needs the `torch` extra."""

from thinwire.torch import compressors  # noqa: F401  (Teaches the compressors to take tensors.)
from thinwire.torch.datasets import Images, flip_and_shift, load_images
from thinwire.torch.networks import cnn, resnet18
from thinwire.torch.problem import Problem

__all__ = ["Images", "Problem", "cnn", "flip_and_shift", "load_images", "resnet18"]
