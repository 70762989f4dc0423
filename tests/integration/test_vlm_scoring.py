"""Reading task annotations and answer files, and scoring the answers."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor as CocoMeteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from tiny_language import write_sentence_encoder
from typer.testing import CliRunner

from vote2cap import InputError
from vote2cap.cli.main import app
from vote2cap.metrics.meteor import Meteor
from vote2cap.text.inflection import parse_first_number, pluralize_noun, spell_number
from vote2cap.vlm.benchmark import scoring
from vote2cap.vlm.benchmark.answers import read_answers
from vote2cap.vlm.benchmark.normalization import normalize_for_exact_match, normalize_leo_answer
from vote2cap.vlm.config import ScoringConfig
from vote2cap.vlm.questions import Question, write_questions
from vote2cap.vlm.tasks import read_task

pytestmark = pytest.mark.xdist_group("language")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return write_sentence_encoder(tmp_path_factory.mktemp("encoder"))


def save_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def score_pairs(task, pairs, encoder, protocol="default", meteor=None):
    """Score (answer, references) pairs, where an answer of None is missing."""
    questions = [Question(task, str(i), f"s{i}", "?", group) for i, (_, group) in enumerate(pairs)]
    answers = {str(i): text for i, (text, _) in enumerate(pairs) if text is not None}
    return scoring.score_answers(questions, answers, ScoringConfig(protocol, encoder), meteor)


@pytest.fixture
def sqa3d_files(tmp_path):
    texts = {220602000002: "What is it?", 220602000003: " Isn't it red?", 220602000004: "Am I in?"}
    questions = [
        {"scene_id": "s", "question_id": question_id, "question": text, "situation": "I sit."}
        for question_id, text in texts.items()
    ]
    pose = {"position": {"x": 1, "y": 2, "z": 0}, "rotation": {"_x": 0, "_y": 0, "_z": 1, "_w": 0}}
    annotations = [
        {"question_id": question_id, "answers": [{"answer": answer}], **pose}
        for question_id, answer in zip(texts, ("piano", "yes", "no"))
    ]
    return [
        save_json(tmp_path / "a.json", {"annotations": annotations[::-1]}),
        save_json(tmp_path / "q.json", {"questions": questions}),
    ]


def test_sqa3d_joins_questions_with_annotations(sqa3d_files):
    questions = read_task("sqa3d", sqa3d_files)
    assert questions[0] == Question(
        "sqa3d", "220602000002", "s", "What is it?", ["piano"], "I sit.",
        position=[1, 2, 0], rotation=[0, 0, 1, 0], kind="what",
    )  # fmt: skip
    assert [question.kind for question in questions] == ["what", "is", "other"]


def test_sqa3d_requires_both_files(sqa3d_files):
    with pytest.raises(InputError, match="sqa3d requires both"):
        read_task("sqa3d", sqa3d_files[:1])


def test_questions_round_trip_through_parquet(sqa3d_files, tmp_path):
    questions = read_task("sqa3d", sqa3d_files)
    write_questions(questions, tmp_path / "all.parquet")
    assert read_task("sqa3d", [tmp_path / "all.parquet"]) == questions


def test_3d_llm_entries_are_identified_by_position(tmp_path):
    dialogue = "### human: Hi. ### assistant: Hello. ### human: Where? ### assistant:"
    texts = dialogue, "### human: go?", "### human: go?"
    entries = [{"scene_id": "s", "question": text, "answers": ["x"]} for text in texts]
    questions = read_task("dialogue", [save_json(tmp_path / "d.json", entries)])
    expected = [("0", "Human: Hi.\nAssistant: Hello.\nHuman: Where?"), ("1", "go?"), ("2", "go?")]
    assert [(question.id, question.text) for question in questions] == expected
    answers = read_answers(save_json(tmp_path / "p.json", [{"text": t} for t in "abc"]), questions)
    assert answers.texts == dict(zip("012", "abc"))


def test_captions_are_grouped_into_one_question_per_object(tmp_path):
    entries = [{"scene_id": "s", "object_id": "3", "description": t} for t in ("a bed.", "big.")]
    (question,) = read_task("scanrefer", [save_json(tmp_path / "r.json", entries)])
    assert (question.id, question.answers, question.object_id) == ("s|3", ["a bed.", "big."], 3)
    for content in (
        {"s|3|bed": ["sos x eos"]},
        [{"scene_id": "s", "object_id": 3, "text": "sos x eos"}],
    ):
        answers = read_answers(save_json(tmp_path / "p.json", content), [question])
        assert answers.texts == {"s|3": "sos x eos"}


@pytest.fixture
def scannetpp_root(tmp_path):
    labels = ["chair", "Chair", "shelf", "wall", "window sill", "SPLIT", "REMOVE"]
    groups = [{"objectId": i, "label": label, "segments": [i]} for i, label in enumerate(labels)]
    for scene in ("a", "b", "training"):
        save_json(tmp_path / f"data/{scene}/scans/segments_anno.json", {"segGroups": groups})
    (tmp_path / "splits").mkdir()
    (tmp_path / "splits/nvs_sem_val.txt").write_text("a\nb\n")
    return tmp_path


def test_counting_questions_cover_the_countable_labels(scannetpp_root):
    questions = read_task("counting", [scannetpp_root], count=4)
    expected = [("a", "2", "two chairs"), ("a", "1", "one shelf")]
    assert [(q.scene, q.answers[0], q.answers[3]) for q in questions[:2]] == expected
    assert "shelves" in questions[1].text
    assert len(read_task("counting", [scannetpp_root])) == 4 * 10


def test_counting_questions_depend_on_the_seed(scannetpp_root):
    questions = read_task("counting", [scannetpp_root], 9)
    assert questions == read_task("counting", [scannetpp_root], 9)
    assert questions != read_task("counting", [scannetpp_root], 9, seed=1)


@pytest.mark.parametrize(
    "text",
    [
        '[{"question_id": 7, "text": "bed", "answer": "reference"}, {"question_id": 8, "text": 2}]',
        '\ufeff{"id": "7", "answer": "bed"}\r\n\r\n{"ID": 8.0, "Answer": 2.0}\r\n',
        '{\n "question_id": 7,\n "answer_top10": ["bed", "sofa"]\n}{"question_id": 8, "text": "2"}',
        '{"7": "bed", "8": {"text": "2"}}',
    ],
)
def test_each_json_layout_is_read(tmp_path, text):
    (tmp_path / "p.json").write_text(text)
    questions = [Question("scanqa", question_id, "s", "?", ["x"]) for question_id in "78"]
    assert read_answers(tmp_path / "p.json", questions) == ({"7": "bed", "8": "2"}, [], [], [])


@pytest.mark.parametrize(
    "build_record",
    [
        lambda i, q, a: {
            "scene_id": "s",
            "instruction": f"USER: {q} ASSISTANT:",
            "response_pred": a,
        },
        lambda i, q, a: {"scene_id": "s", "qid": 0, "prompt": f"{q} Be brief.", "pred": a},
        lambda i, q, a: {"id": f"{i}-{q}", "pred": [a], "gt": ["x"]},
        lambda i, q, a: {"sample_id": f"scanqa_{i}_0", "pred_response": a, "gt_response": "x"},
        lambda i, q, a: {"question_id": i, "text": f"{a}</s> USER:", "model_id": "m"},
        lambda i, q, a: {"question_id": i, "text": q, "pred": a},
        lambda i, q, a: {"question_id": i, "pred_answer": a, "answer": "x"},
    ],
)
def test_record_formats_of_other_projects_are_read(tmp_path, build_record):
    items = [("val-0", "Is it red?", "no"), ("val-1", "Is it red? Or blue?", "blue")]
    questions = [
        Question("scanqa", question_id, "s", text, ["x"]) for question_id, text, _ in items
    ]
    path = save_json(tmp_path / "p.json", [build_record(*item) for item in items[::-1]])
    assert read_answers(path, questions) == ({"val-0": "no", "val-1": "blue"}, [], [], [])


def test_explicit_field_is_read_from_the_first_duplicate_key(tmp_path):
    (path := tmp_path / "p.json").write_text('{"7": {"Custom": "a", "answer": "x"}, "7": "b"}')
    answers = read_answers(path, [Question("scanqa", "7", "s", "?", ["x"])], "custom")
    assert (answers.texts, answers.repeated) == ({"7": "a"}, ["7"])


def test_situation_disambiguates_identical_questions(tmp_path):
    questions = [Question("sqa3d", v, "s", "Where am I?", ["x"], f"I {v}.") for v in ("sit", "lie")]
    record = {"scene_id": "s", "instruction": "USER: Where are you? ASSISTANT:", "pred": "bed"}
    path = save_json(tmp_path / "p.json", [record | {"situation": "You lie."}])
    assert read_answers(path, questions).texts == {"lie": "bed"}
    with pytest.raises(InputError, match="matches the questions sit, lie"):
        read_answers(save_json(path, [record]), questions)


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"id": 7, "text": "a"}\n{"id": 8, "te', "line 2"), ('[{"id": 7}]', "entry 1: has no answer"),
     ('{"id": 7, "llava": "a", "answer": "x"}', "answer or llava.; pass --answer-field"),
     ('{"id": 7, "pred": "a", "pred_answer": "x"}', "pred or pred_answer"),
     ("[" * 10**5, "nested too deeply"), ("[" + "9" * 5000 + "]", "digits"),
     ('[{"text": "a"}]', "has no id"),
     ('[{"id": 9, "text": "a"}]', "no record matches a scanqa question")],
    ids=lambda value: value[:40],
)  # fmt: skip
def test_invalid_answer_file_raises_input_error(tmp_path, text, message):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_answers(tmp_path / "p.json", [Question("scanqa", "7", "s", "?", ["x"])])


def test_score_command_reports_unmatched_ids(sqa3d_files, tmp_path, encoder, caplog):
    pairs = [(220602000002, "The Piano."), (220602000002, "no"), (5, "x"), (220602000003, "no")]
    path = save_json(tmp_path / "p.json", [{"question_id": i, "text": text} for i, text in pairs])
    options = "--annotations", *sqa3d_files, "--similarity-model", encoder, "--json"
    result = CliRunner().invoke(app, ["vlm", "score", "sqa3d", str(path), *map(str, options)])
    scores = json.loads(result.stdout)
    assert scores["unknown"] == ["5"]
    assert scores["repeated"] == ["220602000002"]
    assert scores["missing"] == ["220602000004"]
    assert "1 missing ids count as incorrect: 220602000004" in caplog.text
    assert scores["EM1"] == pytest.approx(100 / 3) and scores["protocol"] == "default"
    em1_by_type = {name: summary["EM1"] for name, summary in scores["by_type"].items()}
    assert em1_by_type == {"what": 100, "is": 0, "other": 0}
    assert list(scores["intervals"]) == ["EM1", "CIDEr", "BLEU-4", "METEOR", "ROUGE", "Sim"]


def test_ngram_metrics_match_pycocoevalcap(encoder):
    pairs = [
        (
            "It's a red chair, next to the L-shaped desk.",
            ["A red chair next to the desk.", "It's red!"],
        ),
        ("There are 2 beds; they don't touch the wall", ["Two beds that don't touch the wall."]),
        ("Go to the sink (on the left).", ["Walk 1.5 meters to the sink on the left"]),
    ]
    actual = score_pairs("planning", pairs, encoder, meteor=Meteor())
    candidates, references = (
        PTBTokenizer().tokenize(
            {i: [{"caption": text} for text in group] for i, group in enumerate(groups)}
        )
        for groups in zip(*(([text], group) for text, group in pairs))
    )
    expected = {
        "CIDEr": Cider().compute_score(references, candidates)[0],
        "BLEU-4": Bleu(4).compute_score(references, candidates)[0][3],
        "METEOR": CocoMeteor().compute_score(references, candidates)[0],
        "ROUGE": Rouge().compute_score(references, candidates)[0],
    }
    assert {name: actual[name] / 100 for name in expected} == pytest.approx(expected)


def test_default_protocol_accepts_any_reference_but_no_empty_answer(encoder):
    pairs = [("brown", ["dark brown", "brown"]), ("", ["?"]), (None, ["bed"]), ("2", ["Two."])]
    scores = score_pairs("scanqa", pairs, encoder)
    assert scores["EM1"] == 50 and scores.keys() & {"CIDEr", "Accuracy"} == {"CIDEr"}
    assert score_pairs("nr3d", pairs[:3], encoder)["Sim"] == pytest.approx(1 / 3)


def test_gaussianvlm_protocol_stops_at_the_first_overlapping_reference(encoder, monkeypatch):
    monkeypatch.setattr(scoring, "compute_nltk_meteor", lambda *_: np.ones(1))
    scores = score_pairs("scanqa", [("brown", ["dark brown", "brown"])], encoder, "gaussianvlm")
    assert scores["EM1"] == 0 and scores["Sim"] < 0.999 and scores["METEOR"] == 100


@pytest.mark.parametrize(
    ("task", "pair", "expected"),
    [
        (
            "scanrefer",
            ("a bed. big", ["a bed.", "red"]),
            (["sos a bed . big eos"], [["sos a bed . eos", "sos red eos"]]),
        ),
        ("nr3d", ("a bed. big", ["a bed.", "red"]), (["a bed. big"], [["a bed.. "]])),
        ("description", ("", ["A bed. It is big."]), ([""], [["A bed. It is big."]])),
    ],
)
def test_gaussianvlm_protocol_preprocesses_by_task(encoder, monkeypatch, task, pair, expected):
    calls = []
    monkeypatch.setattr(scoring, "compute_nltk_meteor", lambda *a: calls.append(a) or np.ones(1))
    score_pairs(task, [pair], encoder, "gaussianvlm")
    assert calls == [expected]


def test_counting_accuracy_parses_numbers_by_protocol(encoder, monkeypatch):
    monkeypatch.setattr(scoring, "compute_nltk_meteor", lambda *_: np.ones(5))
    pairs = [(text, ["12"]) for text in ("12", "twelve", "12 chairs", "There are Twelve.", "2")]
    assert score_pairs("counting", pairs, encoder)["Accuracy"] == 80
    assert score_pairs("counting", pairs, encoder, "gaussianvlm")["Accuracy"] == 20


@given(st.integers(0, 99), st.sampled_from(["{}", "I see {} chairs by 1 bed.", "{}."]))
def test_parse_first_number_reads_digits_or_words(number, template):
    for spelling in (number, spell_number(number), spell_number(number).replace("-", " ").upper()):
        assert parse_first_number(template.format(spelling)) == number


def test_parse_first_number_handles_edge_cases():
    expected = {
        "none": 0, "no chairs": 0, "No, 3": 3, "someone": None, "1,200": 1200, "2.5": None,
        "one hundred and six": 106, "3rd": None, "4.0": 4,
    }  # fmt: skip
    assert {text: parse_first_number(text) for text in expected} == expected


def test_pluralize_noun_handles_each_suffix():
    expected = {
        "box": "boxes", "bookshelf": "bookshelves", "glass": "glasses", "blinds": "blinds",
        "toy": "toys", "battery": "batteries",
    }  # fmt: skip
    assert {noun: pluralize_noun(noun) for noun in expected} == expected


def test_normalize_like_leo_reproduces_its_edge_cases():
    actual = normalize_leo_answer(" The  2 mat2s, a TV2 on letf. O' clock!")
    assert actual == "two mat2s, tv on left o'clock"


@pytest.mark.parametrize(
    ("first", "second", "is_equal"),
    [
        ("The 23 chairs!", "twenty three chairs", True),
        ("L-shaped", "l shaped", True),
        ("3 o'clock", "three oclock", True),
        ("2.5", "25", False),
        ("红", "蓝", False),
        ("A", "the", False),
    ],
)
def test_exact_match_normalization_ignores_only_formatting(first, second, is_equal):
    assert (normalize_for_exact_match(first) == normalize_for_exact_match(second)) == is_equal
