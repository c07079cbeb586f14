"""The suite's models as PyTorch modules: the published architectures, with random weights."""

import torch
import transformers
from torch import Tensor, nn


class FirstOutput(nn.Module):
    """A transformers model that takes its inputs by position and returns one tensor."""

    def __init__(self, model: nn.Module, *names: str) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def bert(**sizes: int) -> nn.Module:
    model = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)
    return FirstOutput(model, "input_ids", "attention_mask")


def minilm() -> nn.Module:
    return bert(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)


def distilgpt2() -> nn.Module:
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6, use_cache=False))
    return FirstOutput(model, "input_ids", "attention_mask")


def classifier(family: str, **options: object) -> nn.Module:
    config = transformers.AutoConfig.for_model(family, num_labels=1000, **options)
    return FirstOutput(transformers.AutoModelForImageClassification.from_config(config), "pixel_values")


def vit() -> nn.Module:
    return classifier("vit")


def resnet() -> nn.Module:
    return classifier("resnet")


def mobilenet() -> nn.Module:
    return classifier("mobilenet_v2", tf_padding=False)


def convnext() -> nn.Module:
    return classifier("convnext", layer_scale_init_value=0.5)


def resnext() -> nn.Module:
    """ResNet-50 whose bottlenecks are twice as wide, in 32 groups."""
    model = resnet()
    for stage in model.model.resnet.encoder.stages:
        for block in stage.layers:
            first, middle, last = (layer.convolution for layer in block.layer)
            width = 2 * middle.out_channels
            block.layer = nn.Sequential(
                normalised(nn.Conv2d(first.in_channels, width, 1, bias=False), nn.ReLU()),
                normalised(nn.Conv2d(width, width, 3, middle.stride, 1, groups=32, bias=False), nn.ReLU()),
                normalised(nn.Conv2d(width, last.out_channels, 1, bias=False)),
            )
    return model


def whisper() -> nn.Module:
    return FirstOutput(transformers.WhisperModel(transformers.WhisperConfig()).encoder, "input_features")


def vocoder() -> nn.Module:
    """HiFi-GAN, at a width between its small and its large form."""
    config = transformers.SpeechT5HifiGanConfig(upsample_initial_channel=256, normalize_before=False)
    model = transformers.SpeechT5HifiGan(config)
    for layer in model.modules():
        if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
            layer.reset_parameters()
    return model


def normalised(convolution: nn.Conv2d, *activation: nn.Module) -> nn.Module:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), *activation)


def layer(inputs: int, outputs: int, size: int, activation: type[nn.Module], stride: int = 1) -> nn.Module:
    return normalised(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), activation())


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def twice(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(layer(inputs, outputs, 3, nn.ReLU), layer(outputs, outputs, 3, nn.ReLU))

        widths = [32, 64, 128, 256]
        self.first = twice(3, widths[0])
        self.down = nn.ModuleList(twice(width, 2 * width) for width in widths)
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[::-1])
        self.up = nn.ModuleList(twice(2 * width, width) for width in widths[::-1])
        self.last = nn.Conv2d(widths[0], 2, 1)

    def forward(self, image: Tensor) -> Tensor:
        x, skipped = self.first(image), []
        for down in self.down:
            skipped.append(x)
            x = down(nn.functional.max_pool2d(x, 2))
        for enlarge, up in zip(self.enlarge, self.up, strict=True):
            x = up(torch.cat([skipped.pop(), enlarge(x)], 1))
        return self.last(x)


class PartialBlock(nn.Module):
    """Half of the channels go through residual pairs, and every result is joined."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.enter = layer(inputs, outputs, 1, nn.SiLU)
        self.pairs = nn.ModuleList(
            nn.Sequential(layer(half, half, 3, nn.SiLU), layer(half, half, 3, nn.SiLU)) for _ in range(depth)
        )
        self.leave = layer((2 + depth) * half, outputs, 1, nn.SiLU)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for pair in self.pairs:
            parts.append(parts[-1] + pair(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Detector(nn.Module):
    """A small one-stage detector of the YOLO kind. It returns class scores and boxes for three scales."""

    def __init__(self, classes: int = 80) -> None:
        super().__init__()

        def stage(width: int, depth: int) -> nn.Module:
            return nn.Sequential(layer(width // 2, width, 3, nn.SiLU, 2), PartialBlock(width, width, depth))

        def head(width: int) -> nn.Module:
            hidden = [layer(width, 96, 3, nn.SiLU), layer(96, 96, 3, nn.SiLU)]
            return nn.Sequential(*hidden, nn.Conv2d(96, 4 + classes, 1))

        self.fine = nn.Sequential(layer(3, 16, 3, nn.SiLU, 2), stage(32, 1), stage(64, 2))
        self.middle, self.coarse = stage(128, 2), stage(256, 1)
        self.pooled = layer(4 * 256, 256, 1, nn.SiLU)
        self.merge_middle, self.merge_fine = PartialBlock(256 + 128, 128), PartialBlock(128 + 64, 64)
        self.heads = nn.ModuleList(map(head, [64, 128, 256]))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.fine(image)
        middle = self.middle(fine)
        pools = [self.coarse(middle)]
        for _ in range(3):
            pools.append(nn.functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.pooled(torch.cat(pools, 1))
        middle = self.merge_middle(torch.cat([nn.functional.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.merge_fine(torch.cat([nn.functional.interpolate(middle, scale_factor=2), fine], 1))

        scores, boxes = [], []
        for head, features in zip(self.heads, [fine, middle, coarse], strict=True):
            found = head(features).flatten(2).sigmoid()
            steps = [(torch.arange(n, device=image.device) + 0.5) / n for n in features.shape[2:]]
            centres = torch.stack(torch.meshgrid(*steps, indexing="ij")).flatten(1).to(found.dtype)
            reach = found[:, :4] * 8 / features.shape[2]
            boxes.append(torch.cat([centres - reach[:, :2], centres + reach[:, 2:]], 1))
            scores.append(found[:, 4:])
        return torch.cat(scores, 2), torch.cat(boxes, 2).transpose(1, 2)


class Recurrent(nn.Module):
    """Two bidirectional LSTM layers and a classifier, as in a handwriting or speech recogniser."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(128, 256, num_layers=2, batch_first=True, bidirectional=True)
        self.classes = nn.Linear(512, 96)

    def forward(self, features: Tensor) -> Tensor:
        return self.classes(self.lstm(features)[0])


@torch.no_grad()
def settle(model: nn.Module, inputs: tuple[Tensor, ...]) -> nn.Module:
    """Makes a fresh model behave as a trained one does, with activations of moderate size in every layer."""
    model.eval()
    # An exporter drops a bias of zeros, and shares equal vectors.
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter), alpha=0.02)
    if norms := [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]:
        for norm in norms:
            norm.train().momentum = 1.0
            # Centred on a ReLU's corner, random layers would multiply each rounding error.
            norm.bias.add_(1.5)
        model(*inputs)
    return model.eval()
