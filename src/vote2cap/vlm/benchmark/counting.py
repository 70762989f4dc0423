"""Generation of counting questions from ScanNet++ annotations.

GaussianVLM's questions were not released, and appear to have been filtered by its model's answers.
Scores on the generated questions are therefore not comparable with that paper's.
"""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vote2cap.datasets.scannet.raw import read_segment_groups
from vote2cap.datasets.scannetpp import ScanNetPPFiles, list_split_directories
from vote2cap.errors import InputError
from vote2cap.text.inflection import pluralize_noun, spell_number
from vote2cap.vlm.questions import Question

_TEMPLATES = (
    "How many {} are there?",
    "How many {} are in the room?",
    "How many {} can you see?",
    "How many {} does this scene have?",
    "Count the {}.",
    "Count the {} in this room.",
    "What is the number of {} here?",
    "What is the total number of {} in the scene?",
    "Tell me how many {} there are.",
    "Can you count the {} in the room?",
)
# Surfaces and fittings without distinct instances, and the annotation tool's special labels.
_UNCOUNTABLE = re.compile(
    r"(.* )?(wall|floor|ceiling|window ?sill|carpet|tiles?|objects?|structure|clutter)|split|remove"
)


def sample_counting_questions(sources: Sequence[Path], count: int, seed: int) -> list[Question]:
    """Sample up to `count` questions, using every (scene, label) once before repeating any."""
    counts: dict[tuple[str, str], int] = {}
    for directory in sorted({d for source in sources for d in find_scene_directories(source)}):
        groups = read_segment_groups(ScanNetPPFiles.from_directory(directory).groups)
        labels = Counter(group.label.strip().lower() for group in groups)
        countable = (label for label in sorted(labels) if not _UNCOUNTABLE.fullmatch(label))
        counts |= {(directory.name, label): labels[label] for label in countable if label}
    if not counts:
        raise InputError(f"{sources[0]}: contains no object with a countable label")
    rng, pairs = np.random.RandomState(seed), sorted(counts)  # stable across NumPy versions
    first_template = rng.randint(len(_TEMPLATES), size=len(pairs))
    samples = [
        (*pairs[index], (first_template[index] + offset) % len(_TEMPLATES))
        for offset in range(min(-(-count // len(pairs)), len(_TEMPLATES)))
        for index in rng.permutation(len(pairs))
    ]
    return [
        _build_question(scene, label, template_index, counts[scene, label])
        for scene, label, template_index in sorted(samples[:count])
    ]


def find_scene_directories(source: Path) -> list[Path]:
    """Return the ScanNet++ scene directories of `source`.

    `source` is a split file, the data set root (selecting its validation split) or a directory.
    """
    if source.suffix.lower() == ".txt":
        return list_split_directories(source)
    if source.name == "segments_anno.json":
        return [source.resolve().parents[1]]
    if (split := source / "splits" / "nvs_sem_val.txt").exists():
        return list_split_directories(split)
    candidates = [source.resolve(), *source.glob("*/"), *source.glob("data/*/")]
    directories = [d for d in candidates if ScanNetPPFiles.from_directory(d).groups.exists()]
    if not directories:
        raise InputError(f"{source}: contains no SCENE/scans/segments_anno.json")
    return directories


def _build_question(scene: str, label: str, template_index: int, count: int) -> Question:
    noun, number_word = label if count == 1 else pluralize_noun(label), spell_number(count)
    sentence = f"There {'is' if count == 1 else 'are'} {count} {noun}."
    answers = [str(count), number_word, f"{count} {noun}", f"{number_word} {noun}", sentence]
    text = _TEMPLATES[template_index].format(pluralize_noun(label))
    return Question("counting", f"{scene}|{label}|{template_index}", scene, text, answers)
