"""The options of each command but `train`, whose settings are Hydra's."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

import rlcap
from rlcap.defaults import ANSWER_METRICS, DEFAULT_DETECTOR, DEFAULT_ENCODER, DEFAULT_GRID, METRICS
from rlcap.text.terminal import printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # It quotes the file names that a glob brought.


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="rlcap", description=rlcap.__doc__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("train", help="train or fine-tune a captioner")

    def command(name: str, summary: str, *shared: Any) -> Any:
        subparser = commands.add_parser(name, help=summary, description=summary, parents=shared)
        subparser.set_defaults(command=name)
        return subparser.add_argument

    hardware, one_run, opening, decoding, on_data, printing, scoring, detecting, reading = (
        argparse.ArgumentParser(add_help=False) for _ in range(9)
    )
    reading.add_argument("--encoding", default="utf-8", help="of text files (default: utf-8)")
    for column in ("image", "caption", "split"):
        reading.add_argument(
            f"--{column}-column", metavar="NAME", help=f"a table's {column} column, if unusual"
        )
    hardware.add_argument("--device", default="auto", help="cpu, cuda, cuda:1... (default: auto)")
    hardware.add_argument("--precision", default="auto", choices=("auto", "fp32", "bf16"))
    one_run.add_argument("run", metavar="RUN", help="a folder that `rlcap train` wrote")
    opening.add_argument("--checkpoint", default="best", choices=("best", "last"))
    opening.add_argument("--policy", metavar="FILE:CLASS", help="the code of a policy of your own")
    add = decoding.add_argument
    add("--ensemble", action="append", metavar="RUN", help="average with this run; repeat for more")
    add("--beam", type=int, help="beam width (default: 1, greedy)")
    add(
        "--length-penalty",
        type=float,
        default=0.0,
        metavar="A",
        help="rank a beam by log p / length^A",
    )
    add("--temperature", type=float, metavar="T", help="sample, at this temperature")
    add("--top-k", type=int, metavar="K", help="sample, from the K likeliest words")
    add("--top-p", type=float, metavar="P", help="sample, from the likeliest words that hold P")
    add("--seed", type=int, default=0, help="for sampling (default: 0)")
    on_data.add_argument("--data", help="a prepared data set (default: the run's own)")
    on_data.add_argument(
        "--per-graph", action="store_true", help="score each graph against its own caption"
    )
    detecting.add_argument(
        "--detector", help=f"a model, or file.py:function (usually {DEFAULT_DETECTOR})"
    )
    printing.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
    scoring.add_argument(
        "--metrics", help=f"any of {','.join(METRICS | ANSWER_METRICS)} (default: all that can run)"
    )
    scoring.add_argument(
        "--objects",
        action="append",
        metavar="FILE",
        help="object labels, to add CHAIR; repeat for more",
    )
    scoring.add_argument("--synonyms", metavar="FILE", help="further names for those labels")
    scoring.add_argument(
        "--per-image", type=Path, metavar="FILE", help="write each image's scores as JSON Lines"
    )

    add = command(
        "prepare",
        "turn captions and photographs into a data set",
        reading,
        detecting,
        hardware,
    )
    add(
        "captions",
        metavar="CAPTIONS",
        nargs="*",
        help="files or folders of captions or questions; val=FILE states a file's split",
    )
    add("--images", metavar="DIR", help="the photographs")
    add(
        "--features",
        action="append",
        metavar="PATH",
        help="ready features: a folder with a.npy or a.npz for a.jpg, NAME_fc and NAME_att, "
        "asg2cap's *_ft.npy, or TSV or HDF5 files, for which it can be repeated",
    )
    add("--out", metavar="DATA", required=True, help="the new folder to write")
    add("--encoder", help=f"a transformers vision model, or none (default: {DEFAULT_ENCODER})")
    add(
        "--grid",
        type=int,
        metavar="N",
        help=f"cells a side, for attention; 0 for none (default: {DEFAULT_GRID})",
    )
    add("--entities", metavar="PATH", help="Flickr30k Entities, for graphs: a folder or an archive")
    add("--box-features", metavar="DIR", help="the HDF5 files of the asg2cap layout")
    add("--predictor", metavar="RUN", help="a run of IMP, to give the captions graphs")
    add("--questions", metavar="FILE", help="VQA v2's questions, beside its annotations")
    add(
        "--ocr",
        nargs="?",
        const=True,
        default=False,
        metavar="FILE",
        help="OCR tokens, for M4C; with no file, read the photographs",
    )
    add("--skip-broken", action="store_true", help="leave out missing and unreadable images")
    add("--seed", type=int, default=0, help="draws any split that is not given (default: 0)")

    shared = opening, printing, hardware
    add = command(
        "evaluate",
        "score a run on a split",
        one_run,
        on_data,
        decoding,
        scoring,
        detecting,
        *shared,
    )
    add("--split", default="test", choices=("train", "val", "test"), help="(default: test)")
    add("--output", type=Path, metavar="FILE", help="write the captions as COCO results")
    add("--perplexity", action="store_true", help="also give that of the references")
    add(
        "--ranking",
        type=int,
        nargs="?",
        const=100,
        metavar="N",
        help="also rank captions and images among the first N images (default: 100)",
    )

    add = command("caption", "caption photographs", one_run, decoding, detecting, *shared)
    add("images", metavar="IMAGE_OR_DIR", nargs="+")
    add("--n-best", type=int, default=1, metavar="N", help="give the beam's N best captions")
    add("--samples", type=int, metavar="N", help="draw N captions")
    add("--diverse", type=int, metavar="N", help="write N captions, for graphs that it samples")
    add("--predictor", metavar="RUN", help="a run of IMP, which relates the boxes of those graphs")
    add("--graph", action="append", metavar="FILE", help="what to mention; repeat it for more")
    add(
        "--draw",
        nargs="?",
        const="captions.png",
        metavar="FILE",
        help="save a picture of the captions, graphs and attention (default: captions.png)",
    )

    add("--ocr", metavar="FILE", help="tokens for M4C, in place of the OCR engine's")

    add = command("graph", "predict scene graphs", one_run, detecting, printing, hardware)
    add("images", metavar="IMAGE_OR_DIR", nargs="+")
    add("--checkpoint", default="best", choices=("best", "last"))
    add(
        "--draw",
        nargs="?",
        const="graphs.png",
        metavar="FILE",
        help="save a picture (default: graphs.png)",
    )

    add = command("answer", "answer questions about a photograph", one_run, *shared)
    add("image", metavar="IMAGE")
    add("questions", metavar="QUESTION", nargs="+")
    add("--ocr", metavar="FILE", help="tokens, in place of the OCR engine's")
    add("--beam", type=int, default=1, help="beam width (default: 1, greedy)")

    add = command("compare", "compare runs in a table and a plot", on_data, *shared)
    add(
        "runs", metavar="RUN", nargs="+", help="a run or a --multirun folder; the first is the base"
    )
    add("--split", default="val", choices=("train", "val", "test"), help="(default: val)")
    add("--beam", type=int, default=1, help="beam width (default: 1, greedy)")
    add("--metric", help="any score of `rlcap evaluate` (default: CIDEr, or VQA for answers)")
    add("--plot", type=Path, metavar="FILE", help="save the curves as a PNG, SVG or PDF")

    add = command(
        "words", "list the nearest words in a run's embedding", one_run, opening, printing
    )
    add("words", metavar="WORD", nargs="+")
    add("--count", type=int, default=5, help="neighbours a word (default: 5)")

    add = command("check", "test a policy against the protocol")
    add("policy", metavar="POLICY", help="file.py:Class, module.Class or the name of one of ours")
    add("settings", metavar="policy.KEY=VALUE", nargs="*", help="as in training")
    add("--data", help="a prepared data set (default: the built-in scenes)")

    add = command("import", "turn another project's checkpoint into a run")
    add("checkpoint", metavar="CHECKPOINT", help="ImageCaptioning.pytorch's or asg2cap's weights")
    add("--vocabulary", metavar="FILE", required=True, help="its cocotalk.json or word2int.json")
    add("--heads", type=int, default=8, metavar="N", help="a transformer's (default: 8)")
    add("--max-length", type=int, metavar="N", help="of a caption (default: the original code's)")
    add("--data", required=True, help="a prepared data set with the features that it was made for")
    add("--out", metavar="RUN", required=True, help="the new folder to write")

    add = command("export", "write a pretrained run for plain transformers", one_run, opening)
    add("out", metavar="DIR", help="the new folder to write")

    add = command("score", "score any system's captions", reading, scoring, printing)
    add("results", metavar="RESULTS", help="JSON, JSON Lines or CSV with image_id and caption")
    add("references", metavar="REFERENCES", nargs="+", help="caption files, or a prepared data set")
    add(
        "--corpus",
        action="append",
        metavar="CAPTIONS",
        help="take CIDEr's document frequencies from this; repeat for more",
    )
    add("--against", metavar="RESULTS", help="a second system, to compare with in a paired test")
    add("--official", action="store_true", help="run pycocoevalcap itself (needs Java)")
    return parser
