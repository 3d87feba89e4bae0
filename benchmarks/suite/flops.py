"""The operations in a step's matrix products, and this machine's speed at large ones."""

import time
from collections.abc import Callable

import torch
from torch.utils import flop_counter

from rlcap.hardware import Hardware


def count_flops(step: Callable[[], object]) -> int:
    aten, known = torch.ops.aten, flop_counter.flop_registry
    # The counter passes over products in place, and over attention on a CPU.
    twins = {
        aten.addmm_: aten.addmm,
        aten.baddbmm_: aten.baddbmm,
        aten._scaled_dot_product_flash_attention_for_cpu: aten._scaled_dot_product_flash_attention,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: (
            aten._scaled_dot_product_flash_attention_backward
        ),
    }
    counter = flop_counter.FlopCounterMode(display=False)
    counter.flop_registry |= {missed: known[twin] for missed, twin in twins.items()}
    with (
        counter,
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
    ):  # Nor does it know oneDNN's.
        step()
    return counter.get_total_flops()


def matrix_speed(hardware: Hardware) -> float:
    """Operations a second in the best of a few large square products."""
    side = 8192 if hardware.device.type == "cuda" else 1536
    dtype = torch.bfloat16 if hardware.precision == "bf16" else torch.float32
    left, right, out = torch.randn(3, side, side, dtype=dtype, device=hardware.device)
    times = []
    for _ in range(4):
        started = time.perf_counter()
        torch.mm(left, right, out=out)[0, 0].item()  # Reading it waits for a GPU.
        times.append(time.perf_counter() - started)
    return 2 * side**3 / min(times)
