"""`rlcap export`: a tuned pretrained model, as a folder that plain transformers loads."""

import logging
from pathlib import Path

from rlcap.errors import RlcapError
from rlcap.folders import PathLike, new_folder, require_vacant
from rlcap.policies.pretrained import Pretrained
from rlcap.training.job import PolicyLike
from rlcap.training.run import Run

logger = logging.getLogger(__name__)

_USAGE = """# An image captioner, tuned with rlcap

```python
from transformers import AutoModelForImageTextToText, AutoProcessor
from transformers.image_utils import load_image

processor = AutoProcessor.from_pretrained(folder)
model = AutoModelForImageTextToText.from_pretrained(folder)
inputs = processor(
    images=[load_image(photograph)],
    text=[{text!r}],
    add_special_tokens={adds_special_tokens},
    return_tensors="pt",
)
# Some models, such as BLIP, use their saved settings only when handed them.
tokens = model.generate(**inputs, generation_config=model.generation_config)
written = tokens[0, inputs["input_ids"].shape[1]{less} :]
caption = processor.decode(written, skip_special_tokens=True).strip()
```
"""


def export(
    run: PathLike, out: PathLike, *, policy: PolicyLike | None = None, checkpoint: str = "best"
) -> Path:
    """Write the new folder `out`, with any adapter merged in, and return it.

    Its generation settings make `generate` write the run's greedy captions.
    """
    opened, folder = Run(run, policy), Path(out).expanduser()
    require_vacant(folder)
    if not issubclass(opened.policy_class(), Pretrained):
        raise RlcapError(
            f"only runs of policy=pretrained have a form in transformers; {run} holds a "
            f"{opened.policy_target}"
        )
    opened.policy_settings["frozen_format"] = "fp32"  # In bfloat16, merging would round it away.
    tuned = opened.new_policy()
    update = opened.load_weights(tuned, checkpoint).progress["step"]
    assert isinstance(tuned, Pretrained)
    model, prompter, vocabulary = tuned.network.model, tuned.prompter, tuned.vocabulary
    model = model.merge_and_unload() if hasattr(model, "peft_config") else model
    model.generation_config = type(model.generation_config)(
        bos_token_id=model.generation_config.bos_token_id,
        pad_token_id=prompter.processor.tokenizer.pad_token_id,
        eos_token_id=vocabulary.end,
        suppress_tokens=list(vocabulary.banned),
        max_new_tokens=opened.max_length,
    )
    usage = _USAGE.format(
        text=prompter.text,
        adds_special_tokens=prompter.adds_special_tokens,
        less=" - 1" if tuned.language.attends_across else "",
    )
    with new_folder(folder) as scratch:
        model.save_pretrained(scratch)
        prompter.processor.save_pretrained(scratch)
        (scratch / "README.md").write_text(usage, encoding="utf-8")
    logger.info(f"Wrote {folder}, from update {update}. Its README.md shows how to use it.")
    if not update:
        logger.warning("That is the model as the run began; --checkpoint last takes the latest.")
    return folder
