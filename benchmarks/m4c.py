"""M4C's cached greedy decoding, beside running the whole transformer again for every word.

    python benchmarks/m4c.py RUN

Both sides have the run's weights and layers, embed their inputs once, and stop when a batch's last
answer ends. The original code always takes every step up to the length limit.
"""

import argparse

import torch
import torch.nn.functional as F
from common import race
from torch import Tensor

from rlcap.data.features import Batch
from rlcap.decoding.beam import beam_search
from rlcap.modeling.regions import Groups
from rlcap.policies.m4c import M4C
from rlcap.training.run import Run


def decode_without_cache(policy: M4C, batch: Batch, max_length: int) -> Tensor:
    parts, owners = policy.inputs(batch), torch.arange(len(batch))
    vectors, real = (torch.cat(one, 1) for one in zip(*parts, strict=True))
    examples = Groups(real.nonzero()[:, 0], len(batch))
    rows, is_input = examples.pad(vectors[real]), examples.pad(real[real])
    copying, inputs = policy.prepare_copying(batch, parts[-1], vectors), rows.shape[1]
    tokens = torch.full_like(owners, policy.vocabulary.start)
    written, writing = torch.full((len(batch), max_length), -1), owners >= 0
    for time in range(max_length):
        rows = torch.cat([rows, policy.embed(copying, tokens, owners, time)[:, None]], 1)
        places, states = torch.arange(rows.shape[1]), rows
        earlier_words = (places >= inputs) & (places <= places[:, None])
        sees = F.pad(is_input, (0, time + 1))[:, None, None] | earlier_words
        for layer in policy.layers:
            projected = layer.own_input(layer.own_norm(states)).chunk(3, 2)
            states = layer.finish(states, layer.attend(*projected, attn_mask=sees))
        if not time:
            outputs = vectors.index_put((real,), states[:, :inputs][is_input])
            copying = policy.prepare_copying(batch, parts[-1], outputs)
        tokens = policy.head(policy.choose(copying, states[:, -1], owners)).argmax(1)
        written[writing, time] = tokens[writing]
        if not (writing := writing & (tokens != policy.vocabulary.end)).any():
            break
    return written


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    run = Run(options.run)
    policy, data, actions = run.load_policy(), run.open_data(), {}
    assert isinstance(policy, M4C)

    def over_the_test_split(name, decode):
        parts = data.split("test").split(options.batch_size)
        batches = (data.batch(part, policy.device) for part in parts)
        actions[name] = torch.cat([decode(policy, batch, run.max_length) for batch in batches])

    seconds = race(
        {
            "cached": lambda _: over_the_test_split(
                "cached", lambda *a: beam_search(*a, 1)[0][:, 0]
            ),
            "plain": lambda _: over_the_test_split("plain", decode_without_cache),
        },
        options.rounds,
    )
    same, lengths = (actions["cached"] == actions["plain"]).all(1), (actions["plain"] >= 0).sum(1)
    print(
        f"cached {seconds['cached'] * 1e3:.0f} ms, run again {seconds['plain'] * 1e3:.0f} ms: "
        f"{seconds['plain'] / seconds['cached']:.1f}x. {same.sum()} of {len(same)} are the same, "
        f"with {lengths.float().mean():.1f} actions on average and at most {lengths.max()}."
    )


if __name__ == "__main__":
    main()
