"""Neural-network functions, with the names, arguments and results of `torch.nn.functional`.

Tensors never change, so `inplace` has no effect; nor have the arguments that concern only gradients.
"""

from ._activations import (
    elu,
    gelu,
    hardsigmoid,
    hardswish,
    leaky_relu,
    log_softmax,
    mish,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
)
from ._attention import cached_attention, rotary_embedding, scaled_dot_product_attention
from ._normalization import batch_norm, group_norm, layer_norm, rms_norm
from ._recurrent import gru, lstm
from ._sampling import grid_sample, interpolate
from ._weights import dequantize, embedding, linear
from ._windows import avg_pool2d, conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, max_pool2d

__all__ = [
    "avg_pool2d", "batch_norm", "cached_attention", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
    "conv_transpose2d", "dequantize", "elu", "embedding", "gelu", "grid_sample", "group_norm", "gru",
    "hardsigmoid", "hardswish", "interpolate", "layer_norm", "leaky_relu", "linear", "log_softmax", "lstm",
    "max_pool2d", "mish", "relu", "rms_norm", "rotary_embedding", "scaled_dot_product_attention", "sigmoid",
    "silu", "softmax", "softplus",
]  # fmt: skip
