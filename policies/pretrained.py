"""A pretrained vision-language model from transformers, tuned by LoRA (Hu et al. 2022) or whole."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rlcap.data.dataset import Dataset
from rlcap.data.features import Batch
from rlcap.errors import RlcapError, require_range
from rlcap.modeling.head import LinearHead
from rlcap.modeling.partly_trained import PartlyTrained
from rlcap.modeling.policy import Policy
from rlcap.modeling.unroll import Unroll
from rlcap.policies.hub.language import Language, load_for_tuning
from rlcap.policies.hub.prompts import PromptCache, Prompter
from rlcap.policies.hub.source import Source
from rlcap.policies.hub.token_tree import Tips, TokenTree
from rlcap.text.vocabulary import Vocabulary

_FORMATS = {"fp32": torch.float32, "bf16": torch.bfloat16}
_AGREEMENT = {torch.float32: 0.01, torch.bfloat16: 1.0}


class Pretrained(Policy):
    """It reads the photographs themselves, and writes subwords. Its vision half is frozen."""

    is_pretrained = True
    weights_depend_on = ("model", "lora_alpha")
    rows_at_once = 32

    def __init__(
        self,
        vocabulary: Vocabulary,
        feature_sizes: Mapping[str, int],
        model: str = "HuggingFaceTB/SmolVLM-256M-Instruct",
        revision: str | None = None,
        prompt: str | None = None,
        lora_rank: int = 16,
        lora_alpha: float = 32,
        frozen_format: str = "fp32",
        checkpointing: bool = False,
        split_images: bool = False,
        cache_megabytes: float = 2048,
        trust_remote_code: bool = False,
    ) -> None:
        super().__init__(vocabulary, feature_sizes)
        source, dtype = Source(model, revision, trust_remote_code), _FORMATS[frozen_format]
        self.checkpointing = checkpointing
        self.network = PartlyTrained(partial(load_for_tuning, source, dtype, lora_rank, lora_alpha))
        self.prompter = Prompter(source, prompt, split_images)
        self._prompts = PromptCache(cache_megabytes)
        self.head = _Head(self.network, vocabulary)

    @classmethod
    def settle(cls, settings: dict[str, Any]) -> dict[str, Any]:
        require_range("policy.lora_rank", settings["lora_rank"], 0, whole=True)
        require_range("policy.lora_alpha", settings["lora_alpha"], 1e-6)
        require_range("policy.cache_megabytes", settings["cache_megabytes"], 0)
        for name, kinds in {"model": str, "prompt": str | None, "revision": str | None}.items():
            if not isinstance(settings[name], kinds):
                raise RlcapError(f"policy.{name} must be text, not {settings[name]!r}")
        formats = list(_FORMATS) if settings["lora_rank"] else ["fp32"]
        if (asked := settings["frozen_format"]) not in formats:
            raise RlcapError(f"policy.frozen_format is fp32, or with LoRA bf16, not {asked!r}")
        return settings | vars(_source(settings).pinned())

    @classmethod
    def own_vocabulary(cls, settings: Mapping[str, Any]) -> Vocabulary:
        return Prompter(_source(settings), settings["prompt"], False).vocabulary()

    @classmethod
    def trainer_defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        rate = 1e-4 if settings["lora_rank"] else 5e-6
        return {"batch_size": 8, "learning_rate": rate, "weight_decay": 0.0}

    @property
    def language(self) -> Language:
        return Language(self.network.model)

    @torch.no_grad()
    def calibrate(self, data: Dataset) -> None:
        """Refuse a model whose own forward pass gives other probabilities than ours."""
        batch, language = data.batch(data.split("train")[:1], self.device), self.language
        actions = torch.tensor(
            [self.vocabulary.encode("A dog runs in a park.")], device=self.device
        )
        kind = language.model.config.model_type
        refusal = (
            f"rlcap cannot run a {kind} model, which does not read its prompt as LLaVA or BLIP do"
        )
        try:
            ours = self.score(batch, torch.zeros_like(actions[:, 0]), actions)
            inputs = self.prompter.inputs(batch.photographs[0], language)
            inputs["input_ids"] = torch.cat([inputs["input_ids"], actions], 1)
            logits = language.model(**inputs).logits[:, -actions.shape[1] - 1 : -1] + self.head.ban
        except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise RlcapError(f"{refusal} ({error!r})") from error
        theirs = logits.float().log_softmax(2).gather(2, actions[:, :, None])[:, :, 0]
        gap = (ours - theirs).where(theirs.isfinite(), 0).abs().max()
        if not gap <= _AGREEMENT[language.model.dtype]:
            raise RlcapError(f"{refusal} (log-probabilities differ by {gap:.2g})")

    def encode(self, batch: Batch) -> TokenTree:
        language = self.language
        return TokenTree(
            language, self._prompts(batch, self.prompter, language), self.checkpointing
        )

    def start(self, context: TokenTree) -> None:
        return None

    def step(
        self, context: TokenTree, state: Tips | None, tokens: Tensor, owners: Tensor
    ) -> tuple[Tensor, Tips]:
        if state is not None:
            return context.grow(state, tokens, owners)
        unroll = Unroll.current()
        return context.begin(owners, deferred=bool(unroll and unroll.upcoming_tokens is not None))

    def replay(self, context: TokenTree) -> Tensor | None:
        return context.replay()

    def word_vectors(self) -> Tensor:
        return self.language.embed.weight.float()


class _Head(LinearHead):
    """The model's own output layer, which stays a part of the model alone."""

    def __init__(self, network: PartlyTrained, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self._network = [network]

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return self._layer.weight.T

    @property
    def bias(self) -> Tensor:  # type: ignore[override]
        return torch.zeros_like(self.ban) if self._layer.bias is None else self._layer.bias

    @property
    def _layer(self) -> nn.Linear:
        return Language(self._network[0].model).output


def _source(settings: Mapping[str, Any]) -> Source:
    return Source(settings["model"], settings["revision"], settings["trust_remote_code"])
