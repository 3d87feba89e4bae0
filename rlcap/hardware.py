"""Which device and number format to compute with."""

from dataclasses import dataclass

import torch

from rlcap.errors import RlcapError


@dataclass(frozen=True)
class Hardware:
    """A device and the precision of its matrix products. Weights are always float32."""

    device: torch.device
    precision: str

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        """Resolve `auto`: a CUDA GPU if there is one, and bfloat16 where it is native."""
        if precision not in ("auto", "fp32", "bf16"):
            raise RlcapError(f"precision must be auto, fp32 or bf16, not {precision!r}")
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            chosen = torch.device(device)
            torch.zeros(1, device=chosen).item()
        except (RuntimeError, AssertionError, ImportError, TypeError) as error:
            cause = str(error).splitlines()[0]
            raise RlcapError(f"cannot use device {device!r}: {cause}") from error
        if precision == "auto":
            precision = "bf16" if _has_native_bfloat16(chosen) else "fp32"
        return cls(chosen, precision)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")


def _has_native_bfloat16(device: torch.device) -> bool:
    # Emulated bfloat16 is many times slower than float32.
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
