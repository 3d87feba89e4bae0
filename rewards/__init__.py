"""Caption metrics, one file each, and the code that turns any function into a reward."""
