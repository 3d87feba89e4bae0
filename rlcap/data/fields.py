"""Taking values out of users' JSON records, with errors that name the place."""

from typing import Any

from rlcap.errors import RlcapError

_KINDS = {str: "text", int: "a whole number", float: "a decimal", list: "a list", dict: "an object"}


def require(record: Any, key: str, place: str, *kinds: type) -> Any:
    """`record[key]`, which must be there and of one of the `kinds`."""
    if not isinstance(record, dict):
        raise RlcapError(f'{place}: expected an object with "{key}", found {record!r:.60}')
    if key not in record:
        raise RlcapError(f'{place}: "{key}" is missing (found: {", ".join(record) or "no keys"})')
    if type(record[key]) not in kinds:
        wanted = " or ".join(_KINDS[kind] for kind in kinds)
        raise RlcapError(f'{place}: "{key}" must be {wanted}, not {record[key]!r:.60}')
    return record[key]
