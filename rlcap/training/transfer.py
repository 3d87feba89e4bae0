"""Taking a trained policy to another data set."""

import logging
from dataclasses import replace

from rlcap.data.dataset import Dataset
from rlcap.modeling.policy import Policy
from rlcap.text.vocabulary import Vocabulary, WordVocabulary
from rlcap.training.checkpoints import Checkpoint

logger = logging.getLogger(__name__)

_NOTABLE_SHARE = 0.1


def vocabulary_for(
    data: Dataset, copying: bool, known: Vocabulary | None, new_words: bool, min_count: int | None
) -> WordVocabulary:
    """The data's own words, or the `known` ones. `new_words` follow those, so no action changes."""
    if known is None or new_words:
        data.require_captions(
            "a new vocabulary", "use policy=pretrained, or a trained run as init="
        )
    if not isinstance(known, WordVocabulary):
        return data.build_vocabulary(copying, min_count)
    if new_words:
        own = data.build_vocabulary(copying, min_count)
        joined = type(known)(dict.fromkeys([*known.words, *own.words]))
        logger.info(f"The vocabulary gains {len(joined) - len(known):,} words.")
        return joined
    if copying:  # The words that it lacks are there to be copied.
        return known
    actions = [action for caption in data.sample_captions(2000) for action in known.encode(caption)]
    if (share := actions.count(known.unknown) / max(len(actions), 1)) > _NOTABLE_SHARE:
        logger.warning(
            f"{share:.0%} of the text of {data.source} is not in the vocabulary of init=; "
            "new_words=true adds its words, and trainer=xe teaches them."
        )
    return known


def widen(checkpoint: Checkpoint, actions: int, untrained: Policy) -> Checkpoint:
    """From weights for so many `actions` to weights for all of `untrained`'s, which it begins."""
    weights = dict(checkpoint.weights)
    for name, fresh in untrained.named_parameters():
        old = weights.get(name, fresh)
        changes = {
            (was, now) for was, now in zip(old.shape, fresh.shape, strict=False) if was != now
        }
        if changes == {(actions, len(untrained.vocabulary))}:
            weights[name] = fresh.detach().clone()
            weights[name][tuple(map(slice, old.shape))] = old
    return replace(checkpoint, weights=weights)
