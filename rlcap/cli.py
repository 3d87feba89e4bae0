"""The command line. Each command is a thin call to the function of the same name."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rlcap
from rlcap.defaults import DEFAULT_ENCODER, METRICS
from rlcap.errors import RlcapError
from rlcap.folders import require_new_file


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    logger, handler = logging.getLogger("rlcap"), _Messages()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        if arguments[:1] == ["train"]:
            from rlcap.commands.train_app import run_app

            run_app(arguments[1:])
        else:
            options = vars(_parser().parse_args(arguments))
            options.pop("command")(**options)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (RlcapError, OSError) as error:
        if os.environ.get("RLCAP_TRACEBACK"):
            raise
        print(f"rlcap: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        logger.removeHandler(handler)
    return 0


class _Messages(logging.Handler):
    """Writes to standard error without breaking a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def _prepare(**options: Any) -> None:
    rlcap.prepare(**options)


def _evaluate(**options: Any) -> None:
    _report(rlcap.evaluate, **options)


def _score(**options: Any) -> None:
    _report(rlcap.score, **options)


def _report(
    make: Any, as_json: bool, per_image: Path | None, output: Path | None = None, **options: Any
) -> None:
    for path in filter(None, (output, per_image)):
        require_new_file(path)
    report = make(**options)
    if output:
        report.write_results(output)
    if per_image:
        report.write_per_image(per_image)
    print(report.to_json() if as_json else report)


def _caption(run: str, images: list[str], as_json: bool, **options: Any) -> None:
    results = rlcap.caption(run, *images, **options)
    lines = (f"{result['image']}\t{result['caption']}" for result in results)
    print(json.dumps(results, indent=2) if as_json else "\n".join(lines))


def _compare(runs: list[str], as_json: bool, plot: Path | None, **options: Any) -> None:
    from rlcap.evaluation.comparison import require_plot_file

    if plot:
        require_plot_file(plot)
    comparison = rlcap.compare(*runs, **options)
    if plot:
        comparison.plot(plot)
    print(comparison.to_json() if as_json else comparison)


def _import(**options: Any) -> None:
    rlcap.import_checkpoint(**options)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rlcap", description=rlcap.__doc__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("train", help="train or fine-tune a captioner")

    def command(name: str, function: Any, summary: str, *shared: Any) -> Any:
        subparser = commands.add_parser(name, help=summary, description=summary, parents=shared)
        subparser.set_defaults(command=function)
        return subparser.add_argument

    hardware, one_run, decoding, on_data, printing, scoring = (
        argparse.ArgumentParser(add_help=False) for _ in range(6)
    )
    hardware.add_argument("--device", default="auto", help="cpu, cuda, cuda:1... (default: auto)")
    hardware.add_argument("--precision", default="auto", choices=("auto", "fp32", "bf16"))
    one_run.add_argument("run", metavar="RUN", help="a folder that `rlcap train` wrote")
    decoding.add_argument("--beam", type=int, default=1, help="beam width (default: 1, greedy)")
    decoding.add_argument("--checkpoint", default="best", choices=("best", "last"))
    on_data.add_argument("--data", help="a prepared data set (default: the run's own)")
    on_data.add_argument(
        "--per-graph", action="store_true", help="score each graph against its own caption"
    )
    printing.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
    scoring.add_argument(
        "--metrics", help=f"any of {','.join(METRICS)} (default: all that can run)"
    )
    scoring.add_argument(
        "--per-image", type=Path, metavar="FILE", help="write each image's scores as JSON Lines"
    )

    add = command("prepare", _prepare, "turn captions and photographs into a data set", hardware)
    add(
        "captions",
        metavar="CAPTIONS",
        help="a JSON Lines, COCO, Karpathy, Flickr token or Visual Genome file; an asg2cap folder",
    )
    add("--images", metavar="DIR", help="the photographs")
    add(
        "--features",
        metavar="DIR",
        help="ready features: a.npy or a.npz for a.jpg; asg2cap's *_ft.npy",
    )
    add("--out", metavar="DATA", required=True, help="the new folder to write")
    add("--encoder", help=f"a transformers vision model (default: {DEFAULT_ENCODER})")
    add("--entities", metavar="PATH", help="Flickr30k Entities, for graphs: a folder or an archive")
    add("--box-features", metavar="DIR", help="the HDF5 files of the asg2cap layout")
    add("--seed", type=int, default=0, help="draws any split that is not given (default: 0)")

    shared = decoding, printing, hardware
    add = command(
        "evaluate", _evaluate, "score a run on a split", one_run, on_data, scoring, *shared
    )
    add("--split", default="test", choices=("train", "val", "test"), help="(default: test)")
    add("--output", type=Path, metavar="FILE", help="write the captions as COCO results")

    add = command("caption", _caption, "caption photographs", one_run, *shared)
    add("images", metavar="IMAGE_OR_DIR", nargs="+")
    add("--graph", action="append", metavar="FILE", help="what to mention; repeat it for more")
    add(
        "--draw",
        nargs="?",
        const="captions.png",
        metavar="FILE",
        help="save a picture of the captions, graphs and attention (default: captions.png)",
    )

    add = command("compare", _compare, "compare runs in a table and a plot", on_data, *shared)
    add(
        "runs", metavar="RUN", nargs="+", help="a run or a --multirun folder; the first is the base"
    )
    add("--split", default="val", choices=("train", "val", "test"), help="(default: val)")
    add("--metric", default="CIDEr", help="any score of `rlcap evaluate` (default: CIDEr)")
    add("--plot", type=Path, metavar="FILE", help="save the curves as a PNG, SVG or PDF")

    add = command("import", _import, "turn an asg2cap checkpoint into a run")
    add("checkpoint", metavar="CHECKPOINT", help="a .th file, of which only tensors are read")
    add("--vocabulary", metavar="FILE", required=True, help="its word2int.json")
    add("--data", required=True, help="a prepared data set with the features that it was made for")
    add("--out", metavar="RUN", required=True, help="the new folder to write")

    add = command("score", _score, "score any system's captions", scoring, printing)
    add("results", metavar="RESULTS", help="COCO results: a JSON list of {image_id, caption}")
    add("references", metavar="REFERENCES", help="a caption file or a prepared data set")
    add("--corpus", metavar="CAPTIONS", help="take CIDEr's document frequencies from this")
    add("--against", metavar="RESULTS", help="a second system, to compare with in a paired test")
    add("--official", action="store_true", help="run pycocoevalcap itself (needs Java)")
    return parser
