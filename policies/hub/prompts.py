"""From a photograph to the prompt that a model's decoder reads."""

from contextlib import suppress
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from rlcap.data.features import Batch
from rlcap.errors import RlcapError
from rlcap.policies.hub.language import Language
from rlcap.policies.hub.source import Source
from rlcap.text.subwords import SubwordVocabulary

DEFAULT_PROMPT = "Describe this photograph in one short sentence."
_ANSWER = "Qq"


class Prompt(NamedTuple):
    tokens: Tensor
    is_image: Tensor
    image: Tensor
    """The vectors that stand where `is_image`, or that BLIP attends to."""


class Prompter:
    """A model's processor and the text that goes with every photograph."""

    def __init__(self, source: Source, prompt: str | None, split_images: bool) -> None:
        self.processor, self._source = source.processor(), source
        if hasattr(self.processor.image_processor, "do_image_splitting"):
            self.processor.image_processor.do_image_splitting = split_images
        mark = str(getattr(self.processor, "image_token", ""))
        if self.processor.chat_template:
            text = DEFAULT_PROMPT if prompt is None else prompt.replace(mark, "").strip()
            parts = [{"type": "image"}, {"type": "text", "text": text}]
            self._chat = [{"role": "user", "content": parts}]
            text = self.processor.apply_chat_template(self._chat, add_generation_prompt=True)
        else:  # The caption goes on from the prompt.
            self._chat, text = [], prompt or ""
            text = text if mark in text else mark + text
        self.text: str = text.rstrip(" ")  # A space belongs to the subword that follows it.
        # A template that writes the first token itself must not get a second.
        first = self.processor.tokenizer.bos_token
        self.adds_special_tokens = not (self._chat and first and self.text.startswith(first))

    def vocabulary(self) -> SubwordVocabulary:
        """The chat template shows how an answer begins and ends."""
        tokenizer, gap, after = self.processor.tokenizer, " " if self.text.strip() else "", ""
        if self._chat:
            answer = {"role": "assistant", "content": [{"type": "text", "text": _ANSWER}]}
            answered = self.processor.apply_chat_template([*self._chat, answer])
            whole, _, after = answered.rpartition(_ANSWER)
            gap = whole.removeprefix(self.text) if whole.startswith(self.text) else ""
        ends = self._source.end_tokens()
        if not ends:
            raise RlcapError(f"the model {self._source.model!r} names no token that ends its text")
        closing = (n for n in tokenizer.encode(after, add_special_tokens=False) if n in ends)
        size = self._source.config().get_text_config().vocab_size
        return SubwordVocabulary(tokenizer, size, next(closing, ends[0]), self.text[-20:], gap)

    def inputs(self, photograph: Image.Image, language: Language) -> dict[str, Tensor]:
        """What the model's own `forward` takes."""
        inputs = self.processor(
            images=[photograph],
            text=[self.text],
            add_special_tokens=self.adds_special_tokens,
            return_tensors="pt",
        ).to(language.model.device, language.model.dtype)
        inputs.pop("attention_mask", None)
        if language.attends_across:  # As its `generate` does: [CLS] text [SEP] becomes [BOS] text.
            inputs["input_ids"] = inputs["input_ids"][:, :-1]
            inputs["input_ids"][:, 0] = language.model.config.text_config.bos_token_id
        return dict(inputs)

    @torch.no_grad()
    def __call__(self, photograph: Image.Image, language: Language) -> Prompt:
        """Run the model up to its decoder. Each family has its own way to put the image in."""
        inputs, given = self.inputs(photograph, language), {}

        def stop(module: Any, arguments: Any, named: dict[str, Any]) -> None:
            given.update(named)
            raise _Reached

        with language.decoder.register_forward_pre_hook(stop, with_kwargs=True), suppress(_Reached):
            language.model(**inputs)
        tokens = inputs["input_ids"][0]
        if language.attends_across:
            return Prompt(tokens, tokens < 0, given["encoder_hidden_states"][0])
        vectors = given["inputs_embeds"][0]
        is_image = tokens == language.model.config.image_token_id
        return Prompt(tokens, is_image, vectors[is_image])


class _Reached(Exception):
    pass


class PromptCache:
    """Each photograph's prompt, in the host's memory. The vision half is frozen, so it holds."""

    def __init__(self, megabytes: float) -> None:
        self._megabytes, self._room = megabytes, megabytes * 2**20
        self._kept: dict[Any, Prompt] = {}

    def __call__(self, batch: Batch, prompter: Prompter, language: Language) -> list[Prompt]:
        opener, prompts = batch.features.photograph, []
        assert opener is not None
        for image in batch.images.tolist():
            if (prompt := self._kept.get((opener, image))) is None:
                prompt = prompter(opener(image), language)
                # Epochs are shuffled, so nothing is gained by replacing what is kept.
                if prompt.image.nbytes <= self._room:
                    self._room -= prompt.image.nbytes
                    self._kept[opener, image] = Prompt(*(part.cpu() for part in prompt))
            prompts.append(Prompt(*(part.to(batch.device) for part in prompt)))
        return prompts

    def __deepcopy__(self, memo: dict[int, Any]) -> "PromptCache":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return PromptCache, (self._megabytes,)
