"""Neural-network functions, with the names, arguments and results of `torch.nn.functional`.

Tensors never change, so `inplace` has no effect; nor have the arguments that concern only gradients.
"""

# ruff: noqa: F403, F405

from ._activations import *
from ._attention import *
from ._normalization import *
from ._recurrent import *
from ._sampling import *
from ._weights import *
from ._windows import *

# The rest of this file is written by scripts/generate.
__all__ = [
    "avg_pool2d",
    "batch_norm",
    "cached_attention",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "dequantize",
    "elu",
    "embedding",
    "gelu",
    "grid_sample",
    "group_norm",
    "gru",
    "hardsigmoid",
    "hardswish",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "lstm",
    "max_pool2d",
    "mish",
    "relu",
    "rms_norm",
    "rotary_embedding",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]
