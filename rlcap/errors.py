"""The one exception that stands for a user's mistake."""


class RlcapError(Exception):
    """A problem that the user can fix. The command line prints it without a traceback."""


def name_some(items: list[str], limit: int = 5) -> str:
    """List the first few of `items` for an error message, and count the rest."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest
