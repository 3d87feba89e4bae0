"""A rule on a data column: pay for naming the colours that a record lists.

The built-in scenes have a `colors` column. In your own data it is a key of each line:
{"image": "a.jpg", "captions": ["..."], "colors": ["red", "blue"]}

    rlcap train +reward.colors.fn=examples/column.py:names_colors
"""


def names_colors(tokens: list[list[str]], colors: list[list[str]]) -> list[float]:
    """The share of the image's colours that the caption names."""
    return [
        len(set(wanted) & set(caption)) / len(wanted) if wanted else 0.0
        for caption, wanted in zip(tokens, colors, strict=True)
    ]
