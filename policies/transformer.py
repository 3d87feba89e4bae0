"""An encoder-decoder transformer over regions (Vaswani et al. 2017), with the norms first."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.data.dataset import Dataset
from rlcap.data.features import Batch
from rlcap.errors import RlcapError, require_range, require_shares, require_sizes
from rlcap.modeling.head import WordHead
from rlcap.modeling.layers import look_up, sinusoids
from rlcap.modeling.policy import Policy
from rlcap.modeling.regions import FeatureEmbedding, Groups, Memory, padding_of
from rlcap.modeling.unroll import Unroll
from rlcap.policies.transformer_layers import DecoderLayer, EncoderLayer, Sight, layer_norm
from rlcap.text.vocabulary import Vocabulary


class Context(NamedTuple):
    memories: list[Memory]
    """What each decoder layer attends over."""
    image: Tensor | None


class State(NamedTuple):
    caches: list[Tensor]
    """Each layer's keys and values of the words so far, [rows, words, 2 x width]."""
    path: Tensor
    """[rows, words]: the words so far, each by its number among all rows of all steps."""
    attention: Tensor | None = None


class _Read(NamedTuple):
    """The rows of one step."""

    tokens: Tensor
    owners: Tensor
    path: Tensor


class Transformer(Policy):
    """`step` reads one word against cached keys and values, and `score` whole captions at once.

    No word's gradient waits for a later word's, so `replay` takes that of all steps at once too.

    With `whole_image`, `normalize` and `tie_embeddings` off, it is ImageCaptioning.pytorch's model.
    """

    head: WordHead
    has_fixed_shapes = True
    needs_regions = True
    weights_depend_on = ("heads",)

    def __init__(
        self,
        vocabulary: Vocabulary,
        feature_sizes: Mapping[str, int],
        width: int = 256,
        encoder_layers: int = 1,
        decoder_layers: int = 2,
        heads: int = 8,
        feedforward_width: int | None = None,
        whole_image: bool = True,
        normalize: bool = True,
        tie_embeddings: bool = True,
        dropout: float = 0.1,
        image_dropout: float = 0.4,
    ) -> None:
        super().__init__(vocabulary, feature_sizes)
        require_sizes(width=width, decoder_layers=decoder_layers, heads=heads)
        require_sizes(feedforward_width=feedforward_width)
        require_range("policy.encoder_layers", encoder_layers, 0, whole=True)
        require_shares(dropout=dropout, image_dropout=image_dropout)
        if width % heads or width % 2:
            raise RlcapError(f"policy.width={width} must be even, and a multiple of heads={heads}")
        sizes = width, heads, feedforward_width or 4 * width, dropout
        self.width = width
        self.regions = FeatureEmbedding("regions", feature_sizes, width, image_dropout, normalize)
        self.image = None
        if whole_image:
            self.image = FeatureEmbedding("pooled", feature_sizes, width, image_dropout, normalize)
        self.encoder = nn.ModuleList(EncoderLayer(*sizes) for _ in range(encoder_layers))
        self.decoder = nn.ModuleList(DecoderLayer(*sizes) for _ in range(decoder_layers))
        self.encoder_norm, self.decoder_norm = layer_norm(width), layer_norm(width)
        self.head = WordHead(width, vocabulary)
        self.embeddings = None if tie_embeddings else nn.Parameter(self.head.weight.T.contiguous())
        self.dropout = nn.Dropout(dropout)

    def calibrate(self, data: Dataset) -> None:
        for features in filter(None, (self.regions, self.image)):
            features.calibrate(data)
        self.head.calibrate(data.sample_captions(), self.vocabulary)

    def encode(self, batch: Batch) -> Context:
        real = batch.regions[1]
        images, padding = Groups(real.nonzero()[:, 0], *real.shape), padding_of(real)
        regions = images.pack(self.regions(batch))
        for layer in self.encoder:
            regions = layer(regions, images, real)
        regions = self.encoder_norm(regions)
        memories = [layer.remember(regions, images, padding) for layer in self.decoder]  # type: ignore[operator]
        return Context(memories, self.image(batch) if self.image else None)

    def start(self, context: Context) -> State:
        caches = [one.keys.new_empty(len(one.keys), 0, 2 * self.width) for one in context.memories]
        return State(caches, caches[0].new_empty(len(caches[0]), 0, dtype=torch.long))

    def step(
        self, context: Context, state: State, tokens: Tensor, owners: Tensor
    ) -> tuple[Tensor, State]:
        unroll = Unroll.current()
        # A replay would have other dropout, and fixed shapes have no use for one.
        if not unroll or unroll.fixed or self.training or not torch.is_grad_enabled():
            return self._step(context, state, tokens, owners)
        reads = self._reads(unroll)
        numbers = torch.arange(len(tokens), device=tokens.device) + sum(len(r.path) for r in reads)
        reads.append(_Read(tokens, owners, torch.cat([state.path, numbers[:, None]], 1)))
        unroll.outputs = unroll.outputs or {}
        with torch.no_grad():
            return self._step(context, state._replace(path=reads[-1].path), tokens, owners)

    def replay(self, context: Context) -> Tensor | None:
        unroll = Unroll.current()
        if not unroll or not (reads := self._reads(unroll)):
            return None
        tokens, owners = (torch.cat([read[part] for read in reads]) for part in (0, 1))
        times = torch.cat([torch.full_like(read.tokens, time) for time, read in enumerate(reads)])
        images = Groups.in_any_order(owners, len(context.memories[0].keys))
        # Each image's words are one sequence, in which a word sees itself and its path.
        paths = torch.cat(
            [F.pad(r.path, (0, len(reads) - r.path.shape[1]), value=-1) for r in reads]
        )
        seen = images.pad(images.ranks[paths].where(paths >= 0, images.ranks[:, None]))
        mask = seen.new_zeros(*seen.shape[:2], seen.shape[1], dtype=torch.bool).scatter_(
            2, seen, True
        )
        words = self._embed(context, tokens, times, owners)
        return self._read_together(context, words, Sight(images, mask[:, None]), images)

    def score(
        self, batch: Batch, owners: Tensor, actions: Tensor, temperature: float = 1.0
    ) -> Tensor:
        context, order = self.encode(self.see(batch)), owners.argsort(stable=True)
        places, times = (actions[order] >= 0).nonzero(as_tuple=True)
        rows = order[places]
        tokens = actions[rows, times - 1].where(times > 0, self.vocabulary.start)
        captions, images = Groups(places, len(actions)), Groups(owners[rows], len(batch))
        words = self._embed(context, tokens, times, owners[rows])
        outputs = self._read_together(context, words, Sight(captions), images)
        each = torch.arange(len(words), device=words.device)
        chosen = self.head.log_probs(outputs, each, actions[rows, times], temperature)
        return chosen.new_zeros(actions.shape).index_put((rows, times), chosen)

    def attention(self, state: State) -> Tensor | None:
        """The last layer's, averaged over its heads."""
        return state.attention

    def word_vectors(self) -> Tensor:
        return self.head.weight.T if self.embeddings is None else self.embeddings

    def _reads(self, unroll: Unroll) -> list[_Read]:
        return unroll.remember((self, "reads"), list)

    def _step(
        self, context: Context, state: State, tokens: Tensor, owners: Tensor
    ) -> tuple[Tensor, State]:
        times = torch.full_like(tokens[:1], state.caches[0].shape[1])
        words = self._embed(context, tokens, times, owners)
        images, caches = Groups(owners, len(context.memories[0].keys)), []
        for layer, memory, cache in zip(self.decoder, context.memories, state.caches, strict=True):
            words, cache, attention = layer(words, cache, memory, images)
            caches.append(cache)
        looked = images.pack(attention.detach().mean(1))
        return self.decoder_norm(words), State(caches, state.path, looked)

    def _read_together(
        self, context: Context, words: Tensor, sight: Sight, images: Groups
    ) -> Tensor:
        for layer, memory in zip(self.decoder, context.memories, strict=True):
            words = layer(words, sight, memory, images)[0]
        return self.decoder_norm(words)

    def _embed(self, context: Context, tokens: Tensor, times: Tensor, owners: Tensor) -> Tensor:
        words = look_up(self.word_vectors(), tokens, self) * self.width**0.5
        if context.image is not None:
            words = words + context.image[owners]
        return self.dropout(words + sinusoids(times, words))
