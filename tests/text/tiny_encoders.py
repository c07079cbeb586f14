"""Small encoders with random weights, saved as transformers and sentence-transformers save them."""

import json
import warnings

import numpy as np

WORDS = [f"w{index}" for index in range(90)]
LIMIT = 300


def sentences(count, longest=40, seed=0):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(0, longest + 1))) for _ in range(count)]


def save_transformer(path, family, auto_class="AutoModel", **settings):
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    tokens = ["<s>", "<pad>", "</s>", "<unk>", *WORDS]
    tokenizer = Tokenizer(models.WordLevel({token: id for id, token in enumerate(tokens)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    has_types = family in ("bert", "electra")
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", f"<s> $A </s> $B:{has_types:d} </s>:{has_types:d}", [("<s>", 0), ("</s>", 2)]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        model_max_length=LIMIT,
        model_input_names=["input_ids", "attention_mask"] + ["token_type_ids"] * has_types,
        **{"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"},
    ).save_pretrained(path)

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes["hidden_dim" if family == "distilbert" else "intermediate_size"] = 24
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokens), pad_token_id=1, max_position_embeddings=LIMIT + 2, **sizes, **settings
    )
    torch.manual_seed(0)
    model = getattr(transformers, auto_class).from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.25)
    model.save_pretrained(path)
    return model


def save_onnx(path, model):
    import torch

    class First(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, ids, mask, types):
            return self.model(input_ids=ids, attention_mask=mask, token_type_ids=types)[0]

    names = ["input_ids", "attention_mask", "token_type_ids"]
    example = (torch.tensor([[5, 6, 7]] * 2), torch.tensor([[1, 1, 1], [1, 1, 0]]), torch.zeros(2, 3).long())
    axes = {name: {0: "batch", 1: "length"} for name in names}
    (path / "onnx").mkdir()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            First().eval(),
            example,
            path / "onnx/model.onnx",
            input_names=names,
            dynamic_axes=axes,
            dynamo=False,
        )


def change_json(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))
