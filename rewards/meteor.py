"""METEOR 1.5 (Denkowski and Lavie 2014), by the Java program that pycocoevalcap ships."""

import contextlib
import logging
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Sequence
from functools import lru_cache
from importlib.resources import files
from queue import Empty, SimpleQueue
from typing import IO

import numpy as np

from rlcap.errors import RlcapError
from rlcap.limits import METEOR_WORDS
from rlcap.rewards.corpus import Candidates, Corpus
from rlcap.rewards.metric import Metric, Score
from rlcap.text.language import require_english
from rlcap.text.tokenizer import TOKENIZER, tokenize

logger = logging.getLogger(__name__)

JAVA_ADVICE = (
    "install a Java runtime, such as `apt install default-jre-headless` or `conda install openjdk`"
)
# Java would otherwise write numbers with the locale's decimal commas.
JAVA_LOCALE = ("-Duser.language=en", "-Duser.country=US")

# Places in the statistics that the program gives for a caption.
_LENGTH, _REFERENCE_LENGTH, _CHUNKS, _MATCHES, _REFERENCE_MATCHES = 0, 1, 20, 21, 22


def has_java() -> bool:
    """Whether Java runs. macOS has a `java` command even where it does not."""
    try:
        return subprocess.run(["java", "-version"], capture_output=True, timeout=30).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


class Meteor(Metric):
    """Alignment by words, stems, synonyms and paraphrases. English only."""

    name = "METEOR"
    signature = f"METEOR-1.5|tok:{TOKENIZER}|end:no|lang:en"

    def __init__(self, corpus: Corpus, timeout: float = 120) -> None:
        """`timeout` is how many seconds the program may stay silent."""
        require_english(self.name, corpus.texts)
        if not has_java():
            raise RlcapError(f"METEOR needs Java: {JAVA_ADVICE}")
        self._corpus, self._timeout, self._has_warned = corpus, timeout, False
        _program()  # It loads its tables while the caller gets on.

    def __call__(self, candidates: Candidates) -> np.ndarray:
        return self._combine(self._statistics(candidates))

    def scores(self, candidates: Candidates) -> dict[str, Score]:
        statistics = self._statistics(candidates)
        per_caption = self._combine(statistics)
        # In a corpus, a caption that matches whole counts as having no fragments.
        lengths = statistics[[_LENGTH, _REFERENCE_LENGTH]]
        whole = (statistics[[_MATCHES, _REFERENCE_MATCHES]] == lengths).all(0)
        statistics[_CHUNKS, whole & (statistics[_CHUNKS] == 1)] = 0
        return {self.name: Score(self.signature, per_caption, statistics, self._combine)}

    def _statistics(self, candidates: Candidates) -> np.ndarray:
        # Tokens hold no newline and no "|||", which would put the replies out of step.
        requests = []
        for example, words in zip(candidates.examples, candidates.tokens, strict=True):
            texts = [*map(tokenize, self._corpus.texts[example]), words]
            if not self._has_warned and max(map(len, texts)) > METEOR_WORDS:
                logger.warning(f"METEOR reads only the first {METEOR_WORDS} words of a caption.")
                self._has_warned = True
            beginnings = (" ".join(text[:METEOR_WORDS]) for text in texts)
            requests.append(" ||| ".join(["SCORE", *beginnings]))
        distinct = list(dict.fromkeys(requests))
        replies = _program().ask(distinct, len(distinct), self._timeout)
        by_request = dict(zip(distinct, replies, strict=True))
        return np.array([by_request[request] for request in requests]).T

    def _combine(self, statistics: np.ndarray) -> np.ndarray:
        sets = [" ".join(map(str, column)) for column in statistics.T.tolist()]
        # One reply a set, and one more for their total.
        replies = _program().ask([" ||| ".join(["EVAL", *sets])], len(sets) + 1, self._timeout)
        return np.array(replies[:-1])[:, 0]


class _Program:
    """One long-lived process. Threads do its reading and writing, so nothing waits for ever."""

    def __init__(self) -> None:
        jar = files("pycocoevalcap.meteor") / "meteor-1.5.jar"
        options = ["-Xmx2G", "-XX:+UseSerialGC", *JAVA_LOCALE, "-Dfile.encoding=UTF-8"]
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - It lives as long as the process.
        self._process = subprocess.Popen(
            ["java", *options, "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # Ctrl-C must not kill it before the run is saved.
        )
        self._stop = weakref.finalize(self, _kill, self._process)
        self._replies: SimpleQueue[str] = SimpleQueue()
        streams = self._process.stdout, self._replies
        threading.Thread(target=_read, args=streams, daemon=True).start()

    def ask(self, requests: Sequence[str], replies: int, timeout: float) -> list[list[float]]:
        threading.Thread(target=_write, args=(self._process.stdin, requests), daemon=True).start()
        try:
            return [_numbers(self._replies.get(timeout=timeout)) for _ in range(replies)]
        except BaseException as error:
            self._stop()  # Its later replies would be taken for answers to other requests.
            _program.cache_clear()
            if isinstance(error, Empty):
                raise RlcapError(f"METEOR gave no answer within {timeout:g} seconds") from None
            if isinstance(error, ValueError):
                self._errors.seek(0)
                said = self._errors.read(300).decode(errors="replace").strip() or error
                raise RlcapError(f"METEOR's Java process failed: {said}") from None
            raise


@lru_cache(maxsize=1)
def _program() -> _Program:
    return _Program()


def _numbers(line: str) -> list[float]:
    if not line.strip():
        raise ValueError("it stopped")
    return [float(number) for number in line.split()]


def _read(stream: IO[str], replies: SimpleQueue[str]) -> None:
    for line in stream:
        replies.put(line)
    replies.put("")


def _write(stream: IO[str], requests: Sequence[str]) -> None:
    with contextlib.suppress(OSError):  # The reader reports a process that has died.
        stream.writelines(request + "\n" for request in requests)
        stream.flush()


def _kill(process: subprocess.Popen[str]) -> None:
    process.kill()
    process.wait()
