"""Loading an image-text model, by its name on the hub or its folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from rlcap.errors import RlcapError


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
            model, report = self._fetch(
                transformers.AutoModelForImageTextToText,
                dtype=dtype,
                output_loading_info=True,
                use_kernels=False,  # They are code from the hub, and not all have a gradient.
                **options,
            )
            if report["missing_keys"]:  # They would be random.
                raise ValueError(f"its checkpoint has no weights for {min(report['missing_keys'])}")
            return model

    def _fetch(self, kind: Any, **options: Any) -> Any:
        name = str(Path(self.model).expanduser()) if self.model.startswith("~") else self.model
        return kind.from_pretrained(
            name, revision=self.revision, trust_remote_code=self.trust_remote_code, **options
        )

    @contextmanager
    def _transformers(self) -> Iterator[Any]:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            yield transformers
        except RlcapError:
            raise
        except Exception as error:  # The hub, safetensors and transformers each have their own.
            cause = (str(error).strip() or repr(error)).splitlines()[0]
            if "trust_remote_code" in str(error):
                cause = (
                    "it brings code of its own; if you trust it, set policy.trust_remote_code=true"
                )
            raise RlcapError(f"cannot load the model {self.model!r}: {cause}") from error
