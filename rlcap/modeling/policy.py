"""The protocol that gives a captioning model every decoder and every trainer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from rlcap.data.dataset import Dataset
from rlcap.data.features import Batch
from rlcap.errors import RlcapError
from rlcap.modeling.head import Head, WordHead
from rlcap.modeling.prefix_tree import PrefixTree
from rlcap.modeling.tuned_encoder import TunedEncoder
from rlcap.text.vocabulary import Vocabulary


class Policy(nn.Module, ABC):
    """A model that writes captions one token at a time.

    A *context* is whatever `encode` returns. It has one entry an example, and all captions
    of that example share it. A *state* has one row a caption in progress; by default it is
    any nesting of tuples, lists and dicts of tensors.
    """

    head: Head
    """Turns the outputs of `step` into a distribution over actions."""
    needs_graphs: ClassVar[bool] = False
    """Whether it reads `batch.graphs`. Each of its examples is then one graph of an image."""
    needs_regions: ClassVar[bool] = False
    """Whether it reads `batch.regions`."""
    reads_text: ClassVar[bool] = False
    """Whether it reads `batch.ocr` and any `batch.questions`, and has a `CopyVocabulary`."""
    is_pretrained: ClassVar[bool] = False
    """Whether it reads photographs in place of features, and needs no warm start."""
    has_penalty: ClassVar[bool] = False
    """Whether cross-entropy training adds its `penalty`."""
    has_fixed_shapes: ClassVar[bool] = False
    """Whether its steps never wait for a GPU, and read only the context's tensors and its own."""
    weights_depend_on: ClassVar[tuple[str, ...]] = ()
    """Settings that change what its weights mean, but not their shapes."""
    rows_at_once: ClassVar[int] = 512
    """How many captions a command decodes or scores in one batch."""

    def __init__(self, vocabulary: Vocabulary, feature_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.feature_sizes = dict(feature_sizes)
        self.image_encoder: TunedEncoder | None = None
        """With `tune_encoder`, what makes the features in place of the stored ones."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @classmethod
    def settle(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """The settings as a new run is to keep them. This comes before any data is loaded."""
        return settings

    @classmethod
    def own_vocabulary(cls, settings: Mapping[str, Any]) -> Vocabulary | None:
        """Its actions, unless they are the words of the training captions."""
        return None

    @classmethod
    def trainer_defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Settings of any trainer that suit it better, where the user gives none."""
        return {}

    @classmethod
    def examples_of(cls, data: Dataset) -> Dataset:
        """`data` in the form that this policy reads."""
        if cls.is_pretrained and data.open_image is None:
            raise RlcapError(
                f"the policy {cls.__name__} reads photographs, and {data.source} has none; "
                "prepare it with --images"
            )
        if not (cls.is_pretrained or cls.reads_text or data.features.sizes["pooled"]):
            raise RlcapError(
                f"the policy {cls.__name__} reads features, and {data.source} has none; use "
                "policy=pretrained or policy=m4c, or `rlcap prepare --images` with an encoder"
            )
        if cls.needs_regions and "regions" not in data.features.sizes:
            raise RlcapError(
                f"the policy {cls.__name__} attends over regions, and {data.source} has one "
                "vector an image; prepare it again from --images, which stores a grid, or from "
                "--features with one row a region"
            )
        if not cls.needs_graphs:
            return data
        per_graph = data.per_graph(f"the policy {cls.__name__}")
        if "boxes" not in per_graph.features.sizes:
            raise RlcapError(
                f"the policy {cls.__name__} needs features for the boxes of its graphs; prepare "
                f"{data.source} again from --images, without --features"
            )
        return per_graph

    def calibrate(self, data: Dataset) -> None:
        """Take statistics from the training split, once, before training from scratch."""

    def transfer_to(self, data: Dataset) -> None:
        """Called in place of `calibrate` when `init=` brings it to other data."""

    def see(self, batch: Batch) -> Batch:
        """What `encode` is given."""
        return batch if self.image_encoder is None else self.image_encoder(batch)

    @abstractmethod
    def encode(self, batch: Batch) -> Any:
        """The context: all the work that is done once an example."""

    @abstractmethod
    def start(self, context: Any) -> Any:
        """The state before any token, with one row an example."""

    @abstractmethod
    def step(self, context: Any, state: Any, tokens: Tensor, owners: Tensor) -> tuple[Tensor, Any]:
        """Read one token a row. Return the head's input [rows, width] and the next state.

        `owners` gives each row's example in the context, and never decreases.
        """

    def select(self, state: Any, rows: Tensor) -> Any:
        """Repeat, reorder or drop rows of a state. A model with its own cache overrides this."""
        return tree_map_only(Tensor, lambda part: part.index_select(0, rows), state)

    def replay(self, context: Any) -> Tensor | None:
        """If `step` has no gradient: every output that it gave in this context, now with one."""
        return None

    def attention(self, state: Any) -> Tensor | None:
        """Where the step that gave `state` looked, [rows, regions or nodes], for pictures."""
        return None

    def penalty(self, tree: PrefixTree, log_probs: Tensor) -> Tensor:
        """A loss beside the references' cross-entropy, summed over captions, if it `has_penalty`.

        `tree.along` gives its states, and `log_probs` is 0 wherever no word is taught.
        """
        raise NotImplementedError

    def word_vectors(self) -> Tensor:
        """The embedding of each token, [tokens, width]. By default it is the head's."""
        if not isinstance(self.head, WordHead):
            raise RlcapError(f"the policy {type(self).__name__} defines no `word_vectors`")
        return self.head.weight.T

    def score(
        self, batch: Batch, owners: Tensor, actions: Tensor, temperature: float = 1.0
    ) -> Tensor:
        """Log-probabilities of given actions [captions, time], and 0 where they are -1.

        `owners` gives each caption's example in `batch`.
        """
        tree = PrefixTree.reading(self, batch, owners, actions, temperature=temperature)
        return tree.log_probs(actions)
