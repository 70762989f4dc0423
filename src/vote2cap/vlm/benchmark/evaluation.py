"""Running a model on a task's questions scene by scene, with resumable output."""

import hashlib
import json
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vote2cap.data.scannet_paths import get_room_name
from vote2cap.data.store import read_attributes, read_points
from vote2cap.digests import digest_files, digest_json, list_files_recursively
from vote2cap.errors import InputError
from vote2cap.model.checkpoints.pretrained import is_release
from vote2cap.utils import plugins
from vote2cap.utils.progress import console, track_progress
from vote2cap.utils.source_files import digest_source, find_imported_files, get_project_path
from vote2cap.vlm.config import DEFAULT_POINT_COUNT, GROUNDING_TASKS
from vote2cap.vlm.interface import (
    AnsweringModel,
    GroundingModel,
    build_prompts,
    parse_box,
    sample_scene_points,
)
from vote2cap.vlm.questions import Question

BenchmarkModel = AnsweringModel | GroundingModel
_METADATA_FILES = ("origin.json", "stamp.json", "stale.txt")  # excluded from a model's digest


@dataclass(frozen=True)
class Evaluation:
    """The questions, scenes and point sampling of a benchmark run."""

    questions: Sequence[Question]
    store_directories: Sequence[Path]  # searched in order for SCENE.zarr
    points: int = DEFAULT_POINT_COUNT
    seed: int = 0
    blind: bool = False  # the control: the model receives the points of a different room

    def run(self, create_model: Callable[[], BenchmarkModel], model_id: str, path: Path) -> None:
        """Append the missing answers to the JSON Lines file `path`.

        `create_model` is called only if an answer is missing.
        """
        by_scene = defaultdict(list)
        for question in self.questions:
            by_scene[question.scene].append(question)
        stores = {scene: self.get_store_path(scene) for scene in sorted(by_scene)}
        input_stores = _select_control_stores(stores) if self.blind else stores
        digests = [read_attributes(store)["points_digest"] for store in input_stores.values()]
        without_answers = [question._replace(answers=[]) for question in self.questions]
        content = json.dumps([model_id, without_answers, digests, self.points, self.seed])
        run_id = hashlib.sha256(content.encode()).hexdigest()[:12]

        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(path.with_name(f".{path.name}.lock")).acquire(timeout=0)
        except Timeout:
            raise InputError(f"{path}: write lock is held by another process") from None
        with lock:
            done = _recover_answered_ids(path, run_id)
            pending = [s for s in stores if any((q.task, q.id) not in done for q in by_scene[s])]
            if done:
                done_count = len(stores) - len(pending)
                console.print(f"{path}: {done_count} of {len(stores)} scenes are done")
            model = create_model() if pending else None
            for scene in track_progress(pending, "Answering"):
                assert model is not None
                questions = by_scene[scene]
                answers = self._query_model(model, questions, stores[scene], input_stores[scene])
                new = [(q, a) for q, a in zip(questions, answers) if (q.task, q.id) not in done]
                _append_answers(path, run_id, new)

    def get_store_path(self, scene: str) -> Path:
        return find_store(scene, self.store_directories)

    def _query_model(
        self, model: BenchmarkModel, questions: list[Question], store: Path, input_store: Path
    ) -> list[dict[str, Any]]:
        """Return each answer as {"text": ...} or {"box": ...}.

        Prompts are built from `store`, and points are sampled from `input_store`.
        """
        scene = read_points(store)
        input_scene = scene if input_store == store else read_points(input_store)
        points = sample_scene_points(input_scene, self.points, self.seed)
        task, prompts = questions[0].task, build_prompts(questions, scene)
        method = "ground" if task in GROUNDING_TASKS else "answer"
        if not hasattr(model, method):
            raise InputError(
                f"{task} requires a method {method}(scene, prompts), "
                f"which {type(model).__name__} does not define"
            )
        outputs = getattr(model, method)(points, prompts)
        validate = _validate_boxes if task in GROUNDING_TASKS else _validate_texts
        return validate(outputs, len(prompts), scene.name)


def _validate_texts(outputs: Any, count: int, scene: str) -> list[dict[str, Any]]:
    has_length = isinstance(outputs, list | tuple) and len(outputs) == count
    if not (has_length and all(isinstance(text, str) for text in outputs)):
        raise InputError(f"{scene}: answer() must return a list of {count} strings")
    return [{"text": text} for text in outputs]


def _validate_boxes(outputs: Any, count: int, scene: str) -> list[dict[str, Any]]:
    boxes = outputs.tolist() if hasattr(outputs, "tolist") else outputs  # an array or a tensor
    if not isinstance(boxes, list | tuple) or len(boxes) != count:
        raise InputError(f"{scene}: ground() must return a list of {count} boxes")
    return [
        {"box": None if box is None else parse_box(box, f"{scene}: the model's box {i}").tolist()}
        for i, box in enumerate(boxes)
    ]


def find_store(scene: str, directories: Sequence[Path]) -> Path:
    """Return the first existing `scene`.zarr path in `directories`, or raise InputError."""
    candidates = [directory / f"{scene}.zarr" for directory in directories]
    for store in candidates:
        if store.exists():
            return store
    raise InputError(f"{candidates[-1]}: no such store; create it with `vote2cap vlm prepare`")


def _select_control_stores(stores: dict[str, Path]) -> dict[str, Path]:
    """Map each scene in `stores` to the cyclically next store from a different room."""
    names, substitutes = list(stores), {}
    for index, name in enumerate(names):
        following = names[index + 1 :] + names[:index]
        other = next((s for s in following if get_room_name(s) != get_room_name(name)), None)
        if other is None:
            raise InputError("blind=True requires questions from at least 2 rooms, got 1")
        substitutes[name] = stores[other]
    return substitutes


def _recover_answered_ids(path: Path, run_id: str) -> set[tuple[str, str]]:
    """Return (task, id) of the answers in `path`, and remove a last line truncated by a crash."""
    content = path.read_bytes() if path.exists() else b""
    prefix = f'{{"run": "{run_id}"'.encode()
    if not all(line.startswith(prefix) or prefix.startswith(line) for line in content.splitlines()):
        raise InputError(
            f"{path}: run id is not {run_id}: the model, its files, the questions or the scenes "
            "differ; delete the file or pass a different --out"
        )
    complete = content[: content.rfind(b"\n") + 1]
    if complete != content:
        os.truncate(path, len(complete))
    records = map(json.loads, filter(None, complete.splitlines()))
    return {(record["task"], record["id"]) for record in records}


def _append_answers(path: Path, run_id: str, pairs: list[tuple[Question, dict[str, Any]]]) -> None:
    with path.open("a", encoding="utf-8") as stream:
        for q, answer in pairs:
            record = {"run": run_id, "task": q.task, "id": q.id, "question": q.text}
            stream.write(json.dumps(record | answer) + "\n")
        stream.flush()
        os.fsync(stream.fileno())


def resolve_model(
    name: str, device: str, trust_code: bool = False
) -> tuple[Callable[[], BenchmarkModel], str]:
    """Return a factory for the model, and a digest of the model's files.

    `name` is a model directory, a release, `FILE.py:factory` or `module:factory`.
    """
    if (Path(name) / "model.safetensors").exists() or is_release(name):
        from vote2cap.inference.api import load as load_captioner
        from vote2cap.vlm.benchmark.captioner_adapter import CaptionerAdapter

        adapter = CaptionerAdapter(load_captioner(name, device, trust_code=trust_code))
        return lambda: adapter, name if is_release(name) else _digest_directory(name)
    if (Path(name) / "bridge.safetensors").exists() or ":" not in name:
        from vote2cap.vlm.model.assistant import load

        model = load(name, device, trust_code=trust_code)
        return lambda: model, _digest_directory(name)
    module_name, _, attribute = name.rpartition(":")
    loaded_before = set(sys.modules)
    if module_name.endswith(".py"):
        module = plugins.import_file(Path(), Path(module_name))
    else:
        sys.path.insert(0, str(Path.cwd()))
        module = plugins.import_by_name(module_name)
    main_file = Path(str(module.__file__))
    new_modules = [vars(sys.modules[key]) for key in sys.modules.keys() - loaded_before]
    files = {get_project_path(members.get("__file__") or "") for members in new_modules}
    files |= {get_project_path(main_file) or main_file}
    closure = {path.resolve() for file in files if file for path in find_imported_files(file)}
    source_digests = sorted(digest_source(file).rpartition(":")[2] for file in closure)
    return plugins.get_callable(module, attribute), digest_json(attribute, source_digests)


def _digest_directory(directory: str) -> str:
    files = list_files_recursively(directory)
    return digest_files(file for file in files if not file.endswith(_METADATA_FILES))
