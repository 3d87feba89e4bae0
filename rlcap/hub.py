"""Loading models through transformers, quietly and with errors that a user can act on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rlcap.errors import RlcapError


@contextmanager
def loading(what: str) -> Iterator[Any]:
    """Gives the transformers module, whose import is slow. Any failure inside names `what`."""
    import transformers

    # Its report lists the heads and towers that we leave out on purpose.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except RlcapError:
        raise
    except Exception as error:  # The hub, safetensors and transformers each have their own.
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        raise RlcapError(f"cannot load {what}: {cause}") from error


def load_whole(kind: Any, name: str, trust_remote_code: bool = False, **options: Any) -> Any:
    """A model none of whose weights is left random."""
    model, report = kind.from_pretrained(
        name,
        output_loading_info=True,
        trust_remote_code=trust_remote_code,
        use_kernels=False,  # They are code from the hub, and not all have a gradient.
        **options,
    )
    if report["missing_keys"]:
        raise ValueError(f"its checkpoint has no weights for {min(report['missing_keys'])}")
    return model.eval()
