"""Training captions that are likely to suit an image, found through its nearest neighbours."""

from functools import cached_property

import torch
from torch import Tensor, nn

from rlcap.data.dataset import Dataset
from rlcap.data.features import Batch
from rlcap.modeling.standardize import Standardize, training_sample
from rlcap.rewards.ngrams import ORDERS
from rlcap.text.vocabulary import Vocabulary

_KEY_WIDTH = 128
_CAPTIONS, _TOKENS = 5, 24
_VOTERS = 125 / 300  # The paper's share of the neighbours' captions that score each one.
_SAME_IMAGE = 1e-3  # A squared distance, as a share of the typical one. Rounding stays below it.
_BUCKETS = 1 << 22
_IMAGES_AT_ONCE = 4096


class GuideBank(nn.Module):
    """It is saved with the weights, so a run needs no data set to caption a new photograph.

    An image is known by its features. So its own captions stay out even if it comes again
    under another name.
    """

    axes: Tensor
    keys: Tensor
    """Each training image's features, along their main `axes`."""
    captions: Tensor
    """[images, captions, tokens], padded with -1."""

    def __init__(self, width: int, vocabulary: Vocabulary, neighbours: int, guides: int) -> None:
        super().__init__()
        self.vocabulary, self.neighbours, self.guides = vocabulary, neighbours, guides
        self.standardize = Standardize(width)
        self.register_buffer("axes", torch.empty(0))
        self.register_buffer("keys", torch.empty(0))
        self.register_buffer("captions", torch.empty(0, dtype=torch.int32))
        self._found: dict[int, Tensor] = {}

    def fill(self, data: Dataset) -> None:
        device, train = self.keys.device, data.split("train")
        sample = training_sample(data, device).pooled
        self.standardize.fit(sample)
        self.axes = torch.pca_lowrank(self.standardize(sample), min(_KEY_WIDTH, *sample.shape))[2]
        parts = (data.batch(part, device).pooled for part in train.split(_IMAGES_AT_ONCE))
        self.keys = torch.cat([self.standardize(pooled) @ self.axes for pooled in parts])
        rows = []
        for index in train.tolist():
            own = data.examples[index].captions[:_CAPTIONS]
            spelled = [[*self.vocabulary.encode(caption), self.vocabulary.end] for caption in own]
            spelled += [[]] * (_CAPTIONS - len(own))
            rows.append([(actions + [-1] * _TOKENS)[:_TOKENS] for actions in spelled])
        self.captions = torch.tensor(rows, dtype=torch.int32, device=device)

    @torch.no_grad()
    def forward(self, batch: Batch) -> Tensor:
        """[examples, guides, tokens], best first."""
        stored = batch.seen_as().pooled  # The keys know nothing of a tuned encoder's features.
        names = [hash(vector.tobytes()) for vector in stored.cpu().numpy()]
        with torch.autocast(stored.device.type, enabled=False):
            for name, vector in zip(names, stored, strict=True):
                if name not in self._found:
                    self._found[name] = self._choose(self._nearest(vector)).cpu()
        return torch.stack([self._found[name] for name in names]).to(stored.device, torch.long)

    def _nearest(self, pooled: Tensor) -> Tensor:
        """The captions of the nearest other images."""
        key = self.standardize(pooled) @ self.axes
        squares = self._squares.to(key)
        distances = torch.addmv(squares + key @ key, self.keys, key, alpha=-2)
        distances[distances <= _SAME_IMAGE * squares.mean()] = torch.inf
        found, images = distances.topk(min(self.neighbours, len(distances)), largest=False)
        captions = self.captions[images[found.isfinite()]].flatten(0, 1)
        return captions[captions[:, 0] >= 0]

    def _choose(self, captions: Tensor) -> Tensor:
        """Those that agree most with the others, by CIDEr's cosine between tf-idf vectors."""
        if not len(captions):
            return captions.new_full((self.guides, _TOKENS), self.vocabulary.end)
        ngrams, real = _hash_ngrams(captions)
        rows, orders, _ = real.nonzero(as_tuple=True)
        distinct, columns, uses = ngrams[real].unique(return_inverse=True, return_counts=True)
        weights = self._rarities.to(captions.device)[distinct % _BUCKETS][columns]
        _, places, repeats = (rows * len(distinct) + columns).unique(False, True, True)
        squares = weights.new_zeros(len(captions), ORDERS)
        squares.index_put_((rows, orders), weights**2 * repeats[places], accumulate=True)
        weights = weights * squares.clamp(min=1e-20).rsqrt()[rows, orders]

        # An n-gram that is used once matches nothing, so all of those share column 0, unread.
        columns = ((uses > 1).cumsum(0) * (uses > 1))[columns]
        vectors = weights.new_zeros(len(captions), int(columns.max()) + 1)
        vectors = vectors.index_put_((rows, columns), weights, accumulate=True)[:, 1:]
        cosines = (vectors @ vectors.T).fill_diagonal_(0)
        votes = cosines.topk(max(round(_VOTERS * len(captions)), 1), sorted=False).values.sum(1)
        best = votes.argsort(descending=True, stable=True)
        return captions[best[torch.arange(self.guides) % len(best)]]

    @cached_property
    def _squares(self) -> Tensor:
        return self.keys.square().sum(1)

    @cached_property
    def _rarities(self) -> Tensor:
        """Each n-gram's inverse document frequency, by its hash."""
        counts = torch.zeros(_BUCKETS, dtype=torch.long, device=self.keys.device)
        for captions in self.captions.split(_IMAGES_AT_ONCE):
            ngrams, real = _hash_ngrams(captions)
            in_images = (real.nonzero()[:, 0] * _BUCKETS + ngrams[real] % _BUCKETS).unique()
            counts += (in_images % _BUCKETS).bincount(minlength=_BUCKETS)
        return (len(self.captions) / counts.clamp(min=1)).log()


def _hash_ngrams(captions: Tensor) -> tuple[Tensor, Tensor]:
    """The n-gram that starts at each place, [..., orders, tokens], and whether there is one."""
    tokens = nn.functional.pad(captions.long(), (0, ORDERS - 1), value=-1).unfold(-1, _TOKENS, 1)
    factors = 1_000_003 ** torch.arange(ORDERS, device=captions.device)[:, None]
    return ((tokens + 1) * factors).cumsum(-2), tokens >= 0
