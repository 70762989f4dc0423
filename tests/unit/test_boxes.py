import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vote2cap.ops.boxes import compute_giou, compute_iou
from vote2cap.ops.nms import apply_nms, count_points_in_boxes, has_min_points

CUBE = torch.tensor([0.0, 0, 0, 1, 1, 1])
boxes = st.tuples(*[st.floats(-5, 5)] * 3, *[st.floats(0.1, 3)] * 3).map(torch.tensor)


@pytest.mark.parametrize(
    ("other", "expected_iou", "expected_giou"),
    [
        ([0, 0, 0, 1, 1, 1], 1, 1),
        ([0.5, 0, 0, 1, 1, 1], 1 / 3, 1 / 3),
        ([1, 0, 0, 1, 1, 1], 0, 0),
        ([3, 0, 0, 1, 1, 1], 0, -0.5),
        ([0, 0, 0, 1, 1, 0], 0, 0),
    ],
)
def test_iou_and_giou_match_known_values(other, expected_iou, expected_giou):
    other = torch.tensor(other).float()
    assert compute_iou(CUBE, other) == pytest.approx(expected_iou)
    assert compute_giou(CUBE, other) == pytest.approx(expected_giou)


def test_zero_volume_boxes_have_finite_gradients():
    empty_box = torch.zeros(6, requires_grad=True)
    compute_giou(empty_box, torch.zeros(6)).backward()
    assert empty_box.grad.isfinite().all()


@given(boxes, boxes)
def test_iou_is_symmetric(a, b):
    assert compute_iou(a, b) == pytest.approx(compute_iou(b, a).item())


@given(boxes)
def test_iou_of_identical_boxes_is_one(box):
    assert compute_iou(box, box) == 1


@given(boxes, boxes)
def test_giou_is_between_minus_one_and_iou(a, b):
    assert -1 <= compute_giou(a, b) <= compute_iou(a, b) + 1e-6 <= 1 + 2e-6


@given(boxes, boxes)
def test_iou_is_equal_for_arrays_and_tensors(a, b):
    tensors = torch.stack([a, b])
    arrays = tensors.numpy()
    for metric in (compute_iou, compute_giou):
        assert metric(arrays, arrays[1]).tolist() == metric(tensors, tensors[1]).tolist()


def test_points_on_a_face_are_inside():
    xyz = torch.tensor([[0, 0, 0], [0.5, 0, 0], [0.51, 0, 0], [0, 0, -0.6]])
    assert count_points_in_boxes(CUBE[None], xyz).tolist() == [2]
    assert [has_min_points(CUBE[None], xyz, n).item() for n in (1, 2, 3)] == [True, True, False]


def test_nms_suppresses_only_by_kept_boxes_of_the_same_class():
    candidates = torch.stack([CUBE + torch.tensor([x, 0, 0, 0, 0, 0]) for x in (0.8, 0.4, 0, 0)])
    scores, classes = torch.tensor([0.7, 0.8, 0.9, 0.1]), torch.tensor([0, 0, 0, 1])
    assert apply_nms(candidates, scores, classes, 0.25).tolist() == [2, 0, 3]
    assert apply_nms(candidates[:0], scores[:0], classes[:0], 0.25).tolist() == []
