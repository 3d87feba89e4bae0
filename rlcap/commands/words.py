"""`rlcap words`: which words a run has learned to treat alike."""

import torch
import torch.nn.functional as F

from rlcap.errors import RlcapError, require_range
from rlcap.folders import PathLike
from rlcap.text.copying import CopyVocabulary
from rlcap.training.job import PolicyLike
from rlcap.training.run import Run


@torch.no_grad()
def nearest_words(
    run: PathLike,
    *words: str,
    count: int = 5,
    policy: PolicyLike | None = None,
    checkpoint: str = "best",
) -> dict[str, dict[str, float]]:
    """For each of `words`, its nearest in the embedding, with their cosines."""
    require_range("--count", count, 1, whole=True)
    model = Run(run, policy).load_policy(checkpoint)
    vocabulary, vectors = model.vocabulary, F.normalize(model.word_vectors(), dim=1)
    nearest = {}
    for word in words:
        actions = vocabulary.encode(word)
        if len(actions) != 1 or actions[0] in vocabulary.banned:
            raise RlcapError(f"{word!r} is not one word of the vocabulary of {run}")
        cosines = vectors @ vectors[actions[0]]
        left_out = {*actions, vocabulary.end, *vocabulary.banned}
        left_out.update(vocabulary.idle if isinstance(vocabulary, CopyVocabulary) else ())
        cosines[list(left_out)] = -torch.inf
        best = cosines.topk(min(count, len(cosines) - len(left_out)))
        spelled = (vocabulary.decode([action]) for action in best.indices.tolist())
        nearest[word] = dict(zip(spelled, best.values.tolist(), strict=True))
    return nearest
