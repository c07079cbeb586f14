"""The benchmark suite: thirteen architectures, for the CPU and the GPU alike.

The weights are random, so nothing is downloaded. Each ONNX file is exported once, into
`~/.cache/mpsgraph/suite`, or `MPSGRAPH_SUITE_CACHE`. `python bench/suite.py ROW...` prints the paths.
"""

import os
import sys
import tempfile
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]


@dataclass(frozen=True)
class Row:
    model: str
    builder: str  # its name in architectures.py
    shape: tuple[int, ...]  # of one sample: a number of tokens, or the extents of a float input
    large_batch: int  # for a GPU
    batch: int = 1
    int8: bool = False

    @property
    def takes_tokens(self) -> bool:
        return len(self.shape) == 1

    @property
    def tries_new_lengths(self) -> bool:
        """Whether a first call at a new length is timed too. A longer call's noise would drown that."""
        return self.takes_tokens and self.batch * self.shape[0] <= 16

    @property
    def title(self) -> str:
        size = f"{self.batch}x{self.shape[0]}" if self.takes_tokens else f"batch {self.batch}"
        return f"{self.model}{' int8' * self.int8}, {size}"

    def feeds(self, seed: int = 0) -> Feeds:
        rng, shape = np.random.default_rng(seed), (self.batch, *self.shape)
        if not self.takes_tokens:
            return {"input": rng.standard_normal(shape, dtype=np.float32)}
        # Padding would favour the engines that skip masked keys.
        return {"input_ids": rng.integers(1000, 20000, shape), "attention_mask": np.ones(shape, np.int64)}

    def module(self) -> Any:
        """The float32 PyTorch module. It takes the feeds by position."""
        import architectures
        import torch

        torch.manual_seed(0)
        sample = tuple(map(torch.from_numpy, replace(self, batch=1).feeds().values()))
        return architectures.settle(getattr(architectures, self.builder)(), sample)

    def onnx_path(self, suppress: bool = True) -> Path:
        """The model with a free batch size. The detector ends in non-maximum suppression, if `suppress`."""
        suppress &= self.builder == "Detector"
        cache = Path(os.environ.get("MPSGRAPH_SUITE_CACHE", Path.home() / ".cache/mpsgraph/suite"))
        path = cache / f"{self.builder.lower()}{'-int8' * self.int8}{'-nms' * suppress}.onnx"
        if not path.exists():
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                write = quantize if self.int8 else add_suppression if suppress else export
                write(self, Path(scratch) / path.name)
                (Path(scratch) / path.name).replace(path)
        return path


IMAGE = (3, 224, 224)
ARCHITECTURES = {
    "minilm": Row("MiniLM", "minilm", (128,), 256),
    "bert": Row("BERT-base", "bert", (128,), 64),
    "distilgpt2": Row("distilgpt2", "distilgpt2", (128,), 32),
    "vit": Row("ViT-B/16", "vit", IMAGE, 64),
    "resnet": Row("ResNet-50", "resnet", IMAGE, 64),
    "resnext": Row("ResNeXt-50", "resnext", IMAGE, 64),
    "mobilenet": Row("MobileNetV2", "mobilenet", IMAGE, 64),
    "convnext": Row("ConvNeXt-T", "convnext", IMAGE, 64),
    "detector": Row("Detector", "Detector", (3, 416, 416), 32),
    "unet": Row("U-Net", "UNet", (3, 192, 192), 32),
    "whisper": Row("Whisper-tiny encoder", "whisper", (80, 3000), 16),
    "vocoder": Row("HiFi-GAN", "vocoder", (100, 80), 16),
    "lstm": Row("LSTM", "Recurrent", (200, 128), 64),
}
# What the CPU is timed on.
ROWS = {
    "minilm-1x16": replace(ARCHITECTURES["minilm"], shape=(16,)),
    "minilm-32x128": replace(ARCHITECTURES["minilm"], batch=32),
    "resnet-1": ARCHITECTURES["resnet"],
    "resnet-8": replace(ARCHITECTURES["resnet"], batch=8),
    **{name: row for name, row in ARCHITECTURES.items() if name not in ("minilm", "resnet")},
    "minilm-int8": replace(ARCHITECTURES["minilm"], batch=32, int8=True),
    **{f"{name}-int8": replace(ARCHITECTURES[name], int8=True) for name in ("bert", "resnet", "mobilenet")},
}


def export(row: Row, path: Path) -> None:
    import torch

    feeds = replace(row, batch=2).feeds()
    outputs = ["scores", "boxes"] if row.builder == "Detector" else ["output"]
    axes = {0: "batch", 1: "length"} if row.takes_tokens else {0: "batch"}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            row.module(),
            tuple(map(torch.from_numpy, feeds.values())),
            path,
            input_names=list(feeds),
            output_names=outputs,
            dynamic_axes=dict.fromkeys([*feeds, *outputs], axes),
            opset_version=20,
            dynamo=False,
        )


def add_suppression(row: Row, path: Path) -> None:
    """PyTorch has no such op of its own, so it is added to the file. One score in 200 is a candidate."""
    import onnx
    import torch

    with torch.no_grad():
        scores, _ = row.module()(*map(torch.from_numpy, row.feeds().values()))
    model = onnx.load(row.onnx_path(suppress=False))
    limits = {"most": np.int64([100]), "overlap": np.float32([0.45]), "least": np.quantile(scores, [0.995])}
    limits["least"] = limits["least"].astype(np.float32)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in limits.items())
    model.graph.node.append(
        onnx.helper.make_node("NonMaxSuppression", ["boxes", "scores", *limits], ["kept"])
    )
    model.graph.output.append(onnx.helper.make_tensor_value_info("kept", onnx.TensorProto.INT64, [None, 3]))
    onnx.save(model, path)


def quantize(row: Row, path: Path) -> None:
    """As ONNX Runtime advises: transformers dynamically, and convolutional nets with calibrated scales."""
    from onnxruntime import quantization

    source = replace(row, int8=False).onnx_path()
    if row.takes_tokens:
        quantization.quantize_dynamic(source, path, per_channel=True)
        return
    samples = (row.feeds(seed) for seed in range(3))

    class Calibration(quantization.CalibrationDataReader):
        def get_next(self) -> Feeds | None:
            return next(samples, None)

    options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(source, path, Calibration(), **options)


if __name__ == "__main__":
    for name in sys.argv[1:] or ROWS:
        print(ROWS[name].onnx_path(), flush=True)
