"""The stage that writes the caption table and the vocabulary of one caption set."""

from collections import Counter

from vote2cap.data.annotations import write_captions
from vote2cap.datasets.base import DataSet
from vote2cap.digests import Files
from vote2cap.pipeline.params import Params
from vote2cap.pipeline.stage import Job, Stage
from vote2cap.stages.inputs import list_raw_file_groups
from vote2cap.text.vocabulary import Vocabulary
from vote2cap.utils.progress import console


def prepare_annotations(job: Job, data: DataSet) -> None:
    """Collect the captions of both splits, and build the training split's vocabulary."""
    captions = data.load_split_captions(job.captions)
    counts = Counter(caption.split for caption in captions)
    console.print(f"{job.captions}: {counts['train']:,} train and {counts['val']:,} val captions")
    write_captions(captions, job.out / "captions.parquet")
    train_sentences = (caption.tokens for caption in captions if caption.split == "train")
    Vocabulary.from_sentences(train_sentences).save(job.out / "vocabulary.json")


def _list_input_files(params: Params, caption_set: str) -> dict[str, Files]:
    data = params.data
    return list_raw_file_groups(data, [*data.listings(), *data.caption_files(caption_set)])


ANNOTATIONS = Stage(
    "annotations",
    prepare_annotations,
    "data/annotations/{captions}",
    version=1,
    makes=("captions.parquet", "vocabulary.json"),
    needs=("rooms",),
    settings=("data",),
    reads=_list_input_files,
)
