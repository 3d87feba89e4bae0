"""Loading an image-text model, by its name on the hub or its folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from rlcap.hub import load_whole, loading


@dataclass(frozen=True)
class Source:
    model: str
    revision: str | None = None
    trust_remote_code: bool = False

    def pinned(self) -> "Source":
        """Fetch and check the model, and name it so that a run finds the same weights again."""
        self.load(torch.float32, device_map="meta")
        if (folder := Path(self.model).expanduser()).is_dir():
            return replace(self, model=str(folder.resolve()))
        with self._transformers() as transformers:
            file = transformers.utils.cached_file(self.model, "config.json", revision=self.revision)
        return replace(self, revision=Path(file).parent.name)  # The hub's cache goes by commit.

    def config(self) -> Any:
        with self._transformers() as transformers:
            config = self._fetch(transformers.AutoConfig)
            known = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
            if not (known or self.trust_remote_code):
                raise ValueError(
                    f"a {config.model_type} is not an image-text model, which writes text for an "
                    "image"
                )
            return config

    def processor(self) -> Any:
        with self._transformers() as transformers:
            processor = self._fetch(transformers.AutoProcessor)
            if not hasattr(processor, "image_processor") or not hasattr(processor, "tokenizer"):
                raise ValueError("it lacks the files of its image processor or tokenizer")
            return processor

    def end_tokens(self) -> list[int]:
        """Those at which transformers' own `generate` stops."""
        config = self.config()
        if config.model_type == "blip":
            return [config.text_config.sep_token_id]
        with self._transformers() as transformers:
            try:
                generation = self._fetch(transformers.GenerationConfig)
            except OSError:
                generation = transformers.GenerationConfig.from_model_config(config)
        ends = generation.eos_token_id
        return [ends] if isinstance(ends, int) else list(ends or [])

    def load(self, dtype: torch.dtype, **options: Any) -> Any:
        self.config()
        with self._transformers() as transformers:
            kind, name = transformers.AutoModelForImageTextToText, self._name
            options |= {"dtype": dtype, "revision": self.revision}
            return load_whole(kind, name, self.trust_remote_code, **options)

    @property
    def _name(self) -> str:
        return str(Path(self.model).expanduser()) if self.model.startswith("~") else self.model

    def _fetch(self, kind: Any) -> Any:
        return kind.from_pretrained(
            self._name, revision=self.revision, trust_remote_code=self.trust_remote_code
        )

    @contextmanager
    def _transformers(self) -> Iterator[Any]:
        with loading(f"the model {self.model!r}") as transformers:
            try:
                yield transformers
            except ValueError as error:
                if "trust_remote_code" not in str(error):
                    raise
                raise ValueError(
                    "it brings code of its own; if you trust it, set policy.trust_remote_code=true"
                ) from error
