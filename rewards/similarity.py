"""Image-text similarity from a CLIP-style model. It needs no references."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rlcap.data.dataset import Dataset
from rlcap.errors import RlcapError, require_range
from rlcap.folders import PathLike
from rlcap.hub import load_whole, loading


class ImageTextSimilarity:
    """The cosine between the embeddings of a caption and of its photograph."""

    def __init__(
        self,
        data: Dataset,
        device: torch.device,
        model: PathLike | None = None,
        batch_size: int = 64,
        trust_remote_code: bool = False,
    ) -> None:
        if not model or model == "???":  # Python reads a preset without Hydra.
            raise RlcapError(
                "its setting `model` is missing; name a CLIP-style model, as in "
                "reward.similarity.model=google/siglip-base-patch16-224"
            )
        require_range("batch_size", batch_size, 1, whole=True)
        if not isinstance(trust_remote_code, bool):
            raise RlcapError(f"trust_remote_code must be true or false, not {trust_remote_code!r}")
        if data.open_image is None:
            raise RlcapError("this data has no photographs; prepare it with --images")
        self._examples, self._open_image = data.examples, data.open_image
        self._device, self._batch_size = device, batch_size
        name = str(Path(str(model)).expanduser())
        self._model, self._processor = _load(name, trust_remote_code)
        self._model.to(device)
        self._photographs: dict[str, Tensor] = {}
        self.signature = f"similarity|cosine|model:{model}"

    def __call__(self, captions: list[str], examples: list[int]) -> Tensor:
        # By file, since with graphs several examples share one photograph.
        files = [self._examples[index].image for index in examples]
        new = {f: i for f, i in zip(files, examples, strict=True) if f not in self._photographs}
        self._photographs |= zip(new, self._embed(self._images, [*new.values()]), strict=True)
        distinct = list(dict.fromkeys(captions))
        texts = dict(zip(distinct, self._embed(self._texts, distinct), strict=True))
        return torch.linalg.vecdot(
            torch.stack([texts[caption] for caption in captions]),
            torch.stack([self._photographs[file] for file in files]),
        )

    @torch.no_grad()
    def _embed(self, tower: Callable[[Any], Any], items: Sequence[Any]) -> list[Tensor]:
        """Unit vectors, on the CPU, so that the cache takes no memory from the policy's GPU."""
        vectors: list[Tensor] = []
        for start in range(0, len(items), self._batch_size):
            output = tower(items[start : start + self._batch_size])
            pooled = output if isinstance(output, Tensor) else output.pooler_output
            vectors += F.normalize(pooled, dim=1).cpu().unbind()
        return vectors

    def _images(self, examples: list[int]) -> Any:
        images = [self._open_image(index) for index in examples]
        inputs = self._processor.image_processor(images, return_tensors="pt")
        return self._model.get_image_features(**inputs.to(self._device))

    def _texts(self, captions: list[str]) -> Any:
        config, tokenizer = self._model.config, self._processor.tokenizer
        if config.model_type.startswith("siglip"):  # It was trained on lower case.
            captions = [caption.lower() for caption in captions]
        inputs = tokenizer(
            captions,
            # SigLIP reads its last position, padding or not. CLIP never looks past the end.
            padding="longest" if config.model_type == "clip" else "max_length",
            max_length=min(tokenizer.model_max_length, config.text_config.max_position_embeddings),
            truncation=True,
            return_tensors="pt",
        )
        return self._model.get_text_features(**inputs.to(self._device))


def _load(name: str, trust_remote_code: bool) -> tuple[Any, Any]:
    with loading(f"the similarity model {name!r}") as transformers:
        model = load_whole(transformers.AutoModel, name, trust_remote_code, dtype=torch.float32)
        if not hasattr(model, "get_text_features") or not hasattr(model, "get_image_features"):
            raise ValueError(f"a {type(model).__name__} does not embed both images and text")
        return model, transformers.AutoProcessor.from_pretrained(
            name, trust_remote_code=trust_remote_code
        )
