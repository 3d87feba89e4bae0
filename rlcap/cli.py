"""The command line. Each command is a thin call to the function of the same name."""

import io
import json
import logging
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import rlcap
from rlcap.arguments import make_parser
from rlcap.errors import RlcapError
from rlcap.folders import require_new_file
from rlcap.text.terminal import printable, printable_message


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    logger, handler = logging.getLogger("rlcap"), _Messages()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a caption's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if arguments[:1] == ["train"]:
            from rlcap.commands.train_app import run_app

            run_app(arguments[1:])
        else:
            options = vars(make_parser().parse_args(arguments))
            _COMMANDS[options.pop("command")](**options)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (RlcapError, OSError, MemoryError, RuntimeError) as error:
        if os.environ.get("RLCAP_TRACEBACK") or (message := _explain(error)) is None:
            raise
        print(f"rlcap: error: {printable_message(message)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        logger.removeHandler(handler)
    return 0


def _explain(error: Exception) -> str | None:
    """What to tell the user, unless the error is a bug. torch and pathlib raise plain ones."""
    said = str(error)
    if isinstance(error, RlcapError):
        return said
    if isinstance(error, OSError):
        return f"cannot use {error.filename}: {error.strerror}" if error.filename else said
    if isinstance(error, MemoryError) or "allocate memory" in said or "out of memory" in said:
        return "out of memory; lower the batch size, --beam or --samples, or give less input"
    if said == "Could not determine home directory.":
        return "a path starts with ~ but names no user's home folder; put ./ before it"
    return None


class _Messages(logging.Handler):
    """Writes to standard error without breaking a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + printable_message(record.getMessage()), file=sys.stderr)


def _show(results: object, rows: Iterable[Sequence[str]], as_json: bool) -> None:
    """The results as JSON, or else the rows, with tabs between their cells."""
    lines = ("\t".join(map(printable, row)) for row in rows)
    print(json.dumps(results, indent=2) if as_json else "\n".join(lines))


def _prepare(**options: Any) -> None:
    from rlcap.commands.prepare import write_data  # Opening the data would load torch.

    write_data(**options)


def _evaluate(**options: Any) -> None:
    _report(rlcap.evaluate, **options)


def _score(**options: Any) -> None:
    _report(rlcap.score, **options)


def _report(
    make: Any, as_json: bool, per_image: Path | None, output: Path | None = None, **options: Any
) -> None:
    if output and per_image and output.resolve() == per_image.resolve():
        raise RlcapError(f"--output and --per-image both name {output}; give each its own file")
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
    _show(results, ([result["image"], result["caption"]] for result in results), as_json)


def _answer(run: str, image: str, questions: list[str], as_json: bool, **options: Any) -> None:
    results = rlcap.answer(run, image, *questions, **options)
    _show(results, ([result["answer"]] for result in results), as_json)


def _graph(run: str, images: list[str], as_json: bool, **options: Any) -> None:
    results, rows = rlcap.graph(run, *images, **options), []
    for result in results:
        names = [f"{one['name'] or '?'} {n}" for n, one in enumerate(result["graph"]["objects"])]
        rows.append([result["image"], ", ".join(names)])
        for subject, target, name in result["graph"]["relations"]:
            rows.append(["", f"{names[subject]} - {name} - {names[target]}"])
    _show(results, rows, as_json)


def _compare(runs: list[str], as_json: bool, plot: Path | None, **options: Any) -> None:
    from rlcap.evaluation.comparison import require_plot_file

    if plot:
        require_plot_file(plot)
    comparison = rlcap.compare(*runs, **options)
    if plot:
        comparison.plot(plot)
    print(comparison.to_json() if as_json else comparison)


def _words(run: str, words: list[str], as_json: bool, **options: Any) -> None:
    nearest = rlcap.nearest_words(run, *words, **options)
    rows = (
        [word, ", ".join(f"{other} {cosine:.2f}" for other, cosine in others.items())]
        for word, others in nearest.items()
    )
    _show(nearest, rows, as_json)


def _check(settings: list[str], **options: Any) -> None:
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException
    from yaml import YAMLError

    try:
        own = OmegaConf.from_dotlist([setting.removeprefix("policy.") for setting in settings])
    except (OmegaConfBaseException, YAMLError) as error:
        raise RlcapError(
            f"cannot read {' '.join(settings)}; give each as policy.KEY=VALUE"
        ) from error
    given: Any = OmegaConf.to_container(own)
    rules = rlcap.check_policy(settings=given, **options)
    print("\n".join(f"ok  {rule}" for rule in rules))


def _export(**options: Any) -> None:
    rlcap.export(**options)


def _import(**options: Any) -> None:
    rlcap.import_checkpoint(**options)


_COMMANDS: dict[str, Callable[..., None]] = {
    "answer": _answer,
    "caption": _caption,
    "check": _check,
    "compare": _compare,
    "evaluate": _evaluate,
    "export": _export,
    "graph": _graph,
    "import": _import,
    "prepare": _prepare,
    "score": _score,
    "words": _words,
}
