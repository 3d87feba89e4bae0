"""Time every path of rlcap beside a peer or a stated baseline, and print one Markdown table.

    python benchmarks/run.py [--peer path/to/ImageCaptioning.pytorch] [--only 'scst/*' score]

docs/benchmarks.md has the method, and says what each baseline is.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from pathlib import Path

from suite import command_cases, inference_cases, reward_cases, table, update_cases
from suite.inputs import SIZES, Inputs
from suite.measure import Case, SideFailedError, measure

from rlcap.errors import RlcapError
from rlcap.hardware import Hardware


def parse_options() -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    def folder(text: str) -> Path:
        if not Path(text).is_dir():
            raise argparse.ArgumentTypeError(f"{text} is not a folder")
        return Path(text).resolve()

    def count(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError("it must be at least 1")
        return int(text)

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add(
        "--peer",
        type=folder,
        metavar="CHECKOUT",
        help="of ImageCaptioning.pytorch, with its cider submodule",
    )
    add(
        "--photographs",
        type=folder,
        metavar="DIR",
        help="by default, drawings of the built-in scenes",
    )
    add("--model", help="for policy=pretrained; by default a tiny one with random weights")
    add("--only", nargs="+", metavar="GLOB", help="paths to run; rllib/nic runs only by its name")
    add("--size", nargs="+", choices=SIZES, default=["small", "coco"])
    add("--device", default="cpu")
    add("--precision", default="auto", choices=["auto", "fp32", "bf16"])
    add("--fixed-shapes", action="store_true", help="for rlcap's updates, where the policy allows")
    add("--threads", type=count, default=1)
    add("--rounds", type=count, help="timed turns a side; by default fewer for slower cases")
    add("--work", type=Path, metavar="DIR", help="keep inputs and warmed weights here between runs")
    add("--json", type=Path, metavar="FILE", help="also save the rows here, as they come")
    return parser, parser.parse_args()


def choose(sizes: list[Inputs], globs: list[str] | None) -> Iterator[tuple[Case, Inputs]]:
    """Each case at all its sizes, and then the next case."""
    for module in (update_cases, reward_cases, inference_cases, command_cases):
        for at_each_size in zip(*map(module.cases, sizes), strict=True):
            first = at_each_size[0]
            if first.on_request:
                is_wanted = first.name in (globs or [])
            else:
                is_wanted = any(fnmatchcase(first.name, glob) for glob in globs or ["*"])
            if is_wanted:
                yield from zip(at_each_size, sizes if first.is_sized else sizes[:1], strict=False)


def run(chosen: list[tuple[Case, Inputs]], saved: Path | None) -> bool:
    """Whether every case ran."""
    records, is_whole = [], True
    print(table.header(), flush=True)
    for case, inputs in chosen:
        label = f"{inputs.size.name}: {case.input}" if case.is_sized else case.input
        try:
            ours, theirs = measure(replace(case, rounds=inputs.rounds or case.rounds), inputs)
        except SideFailedError:  # Its process has printed why.
            print(table.failed_row(case, label), flush=True)
            is_whole = False
            continue
        print(table.row(case, label, ours, theirs), flush=True)
        described = {"path": case.name, "input": label, "baseline": case.baseline}
        setting = {key: getattr(inputs, key) for key in ("device", "precision", "threads")}
        records.append(described | setting | {"ours": asdict(ours), "theirs": asdict(theirs)})
        if saved:
            saved.write_text(json.dumps(records, indent=1))
    return is_whole


def main() -> None:
    parser, options = parse_options()
    if options.peer and not (options.peer / "cider/pyciderevalcap").is_dir():
        parser.error(f"{options.peer} is not ImageCaptioning.pytorch with its cider submodule")
    try:
        hardware = Hardware.choose(options.device, options.precision)
    except RlcapError as error:
        parser.error(str(error))
    with tempfile.TemporaryDirectory() as scratch:
        work = (options.work or Path(scratch)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        shared = {
            "peer": options.peer,
            "photograph_folder": options.photographs,
            "model": options.model,
            "device": str(hardware.device),
            "precision": hardware.precision,
            "fixed_shapes": options.fixed_shapes,
            "threads": options.threads,
            "rounds": options.rounds,
        }
        chosen = list(
            choose([Inputs(SIZES[name], work, **shared) for name in options.size], options.only)
        )
        if not chosen:
            parser.error(f"no path matches {' '.join(options.only)}")
        sys.exit(0 if run(chosen, options.json) else 1)


if __name__ == "__main__":
    main()
