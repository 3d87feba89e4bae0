"""The most that rlcap takes of a user's input. docs/limits.md gives the reasons."""

CAPTION_CHARACTERS = 10_000
CAPTIONS_AN_IMAGE = 1_000
GRAPH_NODES = 5_000
IMAGE_PIXELS = 250_000_000
NESTING = 64
