"""The half of an image-text model that writes, and which of its weights are trained."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from rlcap.policies.hub.source import Source


class Language:
    """Most models put the image among the prompt's tokens. BLIP attends to it from the side."""

    def __init__(self, model: Any) -> None:
        self.model = model = model.get_base_model() if hasattr(model, "peft_config") else model
        self.attends_across = model.config.model_type == "blip"
        if self.attends_across:
            head = model.text_decoder.cls.predictions
            self.decoder, self.finish = model.text_decoder.bert, head.transform
            self.output = head.decoder
        else:
            self.decoder, self.finish = model.get_decoder(), nn.Identity()
            self.output = model.get_output_embeddings()
        self.embed = self.decoder.get_input_embeddings()

    def read(
        self, vectors: Tensor, positions: Tensor, sees: Tensor, images: Tensor | None, cache: Any
    ) -> tuple[Tensor, Any]:
        """The last layer's states, and the cache with these tokens in it.

        `sees` [examples, tokens, cached and new tokens] says what each may attend to.
        """
        hidden = torch.where(sees[:, None], 0, torch.finfo(vectors.dtype).min).to(vectors.dtype)
        across = (
            {"encoder_hidden_states": images, "is_decoder": True} if self.attends_across else {}
        )
        result = self.decoder(
            inputs_embeds=vectors.clone(),  # BLIP adds its positions in place.
            position_ids=positions,
            attention_mask=hidden,
            cache=cache,
            use_cache=cache is not None,
            **across,
        )
        return result.last_hidden_state, None if cache is None else result.cache

    @contextmanager
    def checkpointing(self) -> Iterator[None]:
        """Each layer keeps only its input. transformers' own switch would also turn dropout on."""
        from transformers import GradientCheckpointingLayer

        layers = [m for m in self.decoder.modules() if isinstance(m, GradientCheckpointingLayer)]
        for layer in layers:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
        try:
            yield
        finally:
            for layer in layers:
                del layer.forward


def load_for_tuning(source: Source, dtype: torch.dtype, rank: int, alpha: float) -> nn.Module:
    """With LoRA on every linear layer of the decoder, or with a `rank` of 0 all of it to train."""
    model = source.load(dtype).requires_grad_(False)
    language = Language(model)
    if not rank:
        for part in (language.decoder, language.finish, language.output):
            part.requires_grad_()
        return model

    import peft

    inside = {module for module in language.decoder.modules() if isinstance(module, nn.Linear)}
    names = [name for name, module in model.named_modules() if module in inside]
    return peft.get_peft_model(
        model, peft.LoraConfig(r=rank, lora_alpha=alpha, target_modules=names)
    )
