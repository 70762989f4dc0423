import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vote2cap import InputError
from vote2cap.data.annotations import Caption, read_captions, tokenise, write_captions
from vote2cap.text.vocabulary import END, UNKNOWN, Vocabulary

HEADER = ["assignmentid", "scan_id", "target_id", "instance_type", "utterance"]
TEXTS = [
    "The \u201cbig\u201d one, left; of it",
    'It\'s 2nd "from"\nthe ||| door',
    "word " * 96 + "end",
]
ROWS = [[str(n), "scene0001_00", "7", "trash_can", text] for n, text in enumerate(TEXTS)]


def write_csv(path, rows, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as stream:
        csv.writer(stream, **dialect).writerows(rows)
    return path


def test_tokenise_follows_the_nr3d_rule():
    assert tokenise("cafe\u0301\x00") == ["caf", "é"]
    assert tokenise("It's  the 2nd—café.") == ["it", "'", "s", "the", "2nd", "—", "caf", "é", "."]


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ([HEADER, *ROWS], {"lineterminator": "\n"}),
        ([HEADER, *ROWS], {"encoding": "utf-8-sig", "delimiter": ";"}),
        ([HEADER, *ROWS], {"delimiter": "\t", "quoting": csv.QUOTE_ALL}),
        ([["Nr3D export"], [], HEADER, [""] * 5, *ROWS, []], {}),
        ([[f" {name.upper()}" for name in HEADER], *ROWS], {}),
        ([row[1:] for row in (HEADER, *ROWS)], {}),
        ([row[::-1] for row in (HEADER, *ROWS)], {}),
        ([HEADER, *([*row[:2], "7.0", *row[3:]] for row in ROWS)], {}),
    ],
)
def test_read_nr3d_accepts_spreadsheet_exports(tmp_path, rows, options):
    expected = [
        Caption("scene0001_00", 7, "trash can", str(n), text, tokenise(text))
        for n, text in enumerate(TEXTS)
    ]
    assert read_captions(write_csv(tmp_path / "nr3d.csv", rows, **options)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"scan_id,utterance\na,b\n", "no header line with the column target_id"),
        (b"scan_id,target_id,utterance\n", "no caption rows"),
        (b"scan_id,target_id,utterance\na,1,red, round\n", "line 2: 4 cells, but the header has 3"),
        (b"scan_id,target_id,utterance\n\na,1.5,red\n", "line 3: target_id must be an integer"),
        (b'scan_id,target_id,utterance\na,1,"red\nb,2,blue\n', "line 2: .*quote"),
        (b"scan_id,target_id,utterance\na,1,caf\xe9\n", "not UTF-8"),
    ],
)
def test_malformed_csv_is_rejected(tmp_path, content, message):
    (tmp_path / "nr3d.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_captions(tmp_path / "nr3d.csv")


@pytest.fixture
def scanrefer_captions(tmp_path):
    row = {"scene_id": "s", "object_id": "3", "object_name": "a_b", "ann_id": "1"}
    rows = [{**row, "description": "it's", "token": ["it", "'s"]}, {**row, "description": "It's"}]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    return read_captions(tmp_path / "a.json")


def test_read_scanrefer_tokenises_only_entries_without_tokens(scanrefer_captions):
    assert scanrefer_captions[0] == Caption("s", 3, "a b", "1", "it's", ["it", "'s"])
    assert scanrefer_captions[1].tokens == ["it", "'", "s"]


def test_captions_round_trip_through_parquet(tmp_path, scanrefer_captions):
    write_captions(scanrefer_captions, tmp_path / "a.parquet")
    assert read_captions(tmp_path / "a.parquet") == scanrefer_captions


@pytest.mark.parametrize(
    ("content", "message"),
    [("{}", "list of captions"), ("[{}]", "entry 1: .*keys scene_id"), ("[{", "not valid JSON")],
)
def test_malformed_json_is_rejected(tmp_path, content, message):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(InputError, match=message):
        read_captions(tmp_path / "a.json")


@pytest.fixture
def vocabulary(tmp_path):
    Vocabulary.from_sentences([["pad", "b", "eos"], ["a", "pad"]]).save(tmp_path / "words.json")
    return Vocabulary.from_file(tmp_path / "words.json")


def test_vocabulary_lists_special_tokens_then_words_by_frequency(vocabulary):
    assert vocabulary.words == ("pad_", "unk", "sos", "eos", "pad", "a", "b")


def test_encode_maps_special_and_unseen_tokens_to_unknown(vocabulary):
    assert vocabulary.encode(["pad", "eos", "new"]) == [4, UNKNOWN, UNKNOWN, END]


@given(st.text(min_size=1))
def test_decode_inverts_encode(text):
    tokens = [token for token in tokenise(text) if token not in ("sos", "eos")]
    vocabulary = Vocabulary.from_sentences([tokens])
    assert vocabulary.decode([*vocabulary.encode(tokens), 0]) == " ".join(tokens)
