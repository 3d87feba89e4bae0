"""A style rule: pay for captions of about a chosen length.

rlcap train +reward.length.fn=examples/style.py:near_length +reward.length.words=14
"""


def near_length(tokens: list[list[str]], words: int = 12) -> list[float]:
    """0 at `words` words, and 0.1 less for each word more or fewer."""
    return [-abs(len(caption) - words) / 10 for caption in tokens]
