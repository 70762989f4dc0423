"""METEOR 1.5, computed with the JAR file that pycocoevalcap ships.

pycocoevalcap's wrapper hangs on a newline, on `|||`, under a locale with decimal commas and when
the JVM exits, so this module manages the subprocess. Java aligns the words, and `_compute_meteor`
scores the alignment statistics.
"""

import logging
import re
import subprocess
import weakref
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from vote2cap.metrics.bootstrap import Score

log = logging.getLogger(__name__)

_JAVA = ("java", "-Xmx2G", "-XX:+UseSerialGC", "-Duser.language=en", "-Duser.country=US",
         "-Dfile.encoding=UTF-8", "-XX:+DisplayVMOutputToStderr")  # fmt: skip
_STATISTICS_PER_SENTENCE = 23
_MAX_FILTERED_STARTS = 2  # later JVM starts load the full paraphrase table


class Meteor:
    """A METEOR scorer whose JVM loads only the paraphrases of the registered vocabulary.

    The JVM restarts when a text contains an unregistered word.
    """

    def __init__(self) -> None:
        self.is_available = True  # until Java fails
        self._cache: dict[str, list[float]] = {}  # alignment statistics by request
        self._vocabulary, self._start_count = set[str](), 0
        self._aligner: _Aligner | None = None

    def register_vocabulary(self, texts: Iterable[str]) -> None:
        """Register the words of `texts` that will be scored later, to avoid a JVM restart."""
        text = " ".join(texts).lower()
        # METEOR splits at every non-letter, except that it normalises "u.s." to "us".
        without_periods = re.sub(r"\.(?<!\.\.)(?!\.)", "", text)
        distinct_tokens = " ".join({*text.split(), *without_periods.split()})
        self._vocabulary.update(re.findall("[a-z]+", distinct_tokens))

    def compute_score(
        self, candidates: Sequence[str], references: Sequence[Sequence[str]]
    ) -> Score | None:
        """Return METEOR of `candidates` against `references` in percent, or None if Java fails."""
        requests = [
            " ||| ".join(map(_sanitize_text, [*texts, candidate]))
            for candidate, texts in zip(candidates, references)
        ]
        uncached = [request for request in dict.fromkeys(requests) if request not in self._cache]
        if self.is_available and uncached:
            try:
                statistics = self._ensure_aligner(uncached).compute_statistics(uncached)
                self._cache.update(zip(uncached, statistics))
            except OSError as error:
                self.is_available, self._aligner = False, None
                log.warning(
                    "METEOR is not computed: Java failed (%s). It requires `java` on PATH and 2 "
                    "GB of memory; on Debian or Ubuntu, run `apt install default-jre-headless`.",
                    error.strerror or error,
                )
        if not self.is_available:
            return None
        counts = np.array([self._cache[request] for request in requests])
        # A sentence that matches completely in one chunk has no fragmentation penalty.
        counts[(counts[:, -2:] == counts[:, :2]).all(1) & (counts[:, -3] == 1), -3] = 0
        total = float(_compute_meteor(counts.sum(0)))
        return Score(total, _compute_meteor(counts), counts, _compute_meteor)

    def _ensure_aligner(self, texts: list[str]) -> "_Aligner":
        """Return an aligner whose vocabulary includes `texts`, starting a new JVM if necessary."""
        self.register_vocabulary(texts)
        if not (self._aligner and self._aligner.has_vocabulary(self._vocabulary)):
            self._start_count += 1
            is_filtered = self._start_count <= _MAX_FILTERED_STARTS
            self._aligner = _Aligner(set(self._vocabulary) if is_filtered else None)
        return self._aligner


class _Aligner:
    """A METEOR subprocess with the paraphrases of `vocabulary`, or all of them if it is None.

    The subprocess is killed when this object is garbage-collected.
    """

    def __init__(self, vocabulary: set[str] | None) -> None:
        from pycocoevalcap.meteor import meteor as coco_meteor

        from vote2cap.metrics.paraphrases import write_paraphrases

        # Fail early, because filtering the paraphrase table takes about a second.
        if status := subprocess.run([*_JAVA, "-version"], capture_output=True).returncode:
            raise OSError(f"`java -version` exited with status {status}")
        self._vocabulary, resources = vocabulary, ExitStack()
        weakref.finalize(self, resources.close)
        package_directory = Path(coco_meteor.__file__).parent
        temporary_directory = Path(resources.enter_context(TemporaryDirectory()))
        table_path = full_table_path = package_directory / "data/paraphrase-en.gz"
        if vocabulary is not None:
            table_path = temporary_directory / "paraphrases.gz"
            write_paraphrases(full_table_path, vocabulary, table_path)
        self._stderr_path = temporary_directory / "errors"
        options = "-", "-", "-stdio", "-l", "en", "-norm", "-a", table_path
        with self._stderr_path.open("w") as stderr:
            self._process = subprocess.Popen(
                [*_JAVA, "-jar", package_directory / coco_meteor.METEOR_JAR, *options],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr,
            )  # fmt: skip
        resources.enter_context(suppress(BrokenPipeError))
        resources.enter_context(self._process)
        resources.callback(self._process.kill)

    def has_vocabulary(self, words: set[str]) -> bool:
        return self._vocabulary is None or words <= self._vocabulary

    def compute_statistics(self, requests: list[str]) -> list[list[float]]:
        """Return each request's alignment statistics. Raise OSError for a malformed reply."""
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin is not None and stdout is not None

        def send_requests() -> None:
            lines = "".join(f"SCORE ||| {request}\n" for request in requests)
            stdin.write(lines.encode(errors="replace"))
            stdin.flush()

        with ThreadPoolExecutor(1) as executor:  # a blocking write would deadlock on full pipes
            executor.submit(send_requests)
            replies = [stdout.readline().split() for _ in requests]
        if any(len(reply) != _STATISTICS_PER_SENTENCE for reply in replies):
            message = self._stderr_path.read_text(errors="replace").strip().partition("\n")[0]
            raise OSError(message or f"expected {_STATISTICS_PER_SENTENCE} values in each reply")
        return [list(map(float, reply)) for reply in replies]


def _compute_meteor(statistics: np.ndarray) -> np.ndarray:
    """Apply METEOR 1.5's formula for English to `statistics` [..., 23], returning percent [...].

    The statistics are (candidate, reference) pairs of counts: words; function words; for each of
    four matchers, the matched content words and function words. The chunk count and a pair of
    matched-word counts follow.
    """
    alpha, beta, gamma, delta = 0.85, 0.2, 0.6, 0.75
    matcher_weights = np.array([1, 0.6, 0.8, 0.6])
    words, function_words = statistics[..., :2], statistics[..., 2:4]
    matches = statistics[..., 4:20].reshape(*statistics.shape[:-1], 4, 2, 2)
    weighted_matches = np.einsum("...mks,m,k->...s", matches, matcher_weights, [delta, 1 - delta])
    weighted_lengths = delta * (words - function_words) + (1 - delta) * function_words
    ratios = weighted_matches / weighted_lengths.clip(1e-9)
    precision, recall = ratios[..., 0], ratios[..., 1]
    f_mean = precision * recall / (alpha * precision + (1 - alpha) * recall).clip(1e-9)
    fragmentation = statistics[..., 20] / statistics[..., 21:].mean(-1).clip(1e-9)
    return 100 * f_mean * (1 - gamma * fragmentation**beta)


def _sanitize_text(text: str) -> str:
    """Replace the delimiters of METEOR's line protocol, `|||` and line breaks, with spaces."""
    return " ".join(text.replace("|||", " ").split())
