"""The 3D viewer in headless Chromium, and the encoding of its surfaces."""

import io
from base64 import b64decode

import numpy as np
import pytest
import trimesh
from browser import PHONE, launch_chromium, needs_chromium, open_page, wait_until_drawn
from PIL import Image

from vote2cap.data.classes import SCANNET_CLASSES
from vote2cap.data.mesh import NO_TRIANGLES, Mesh
from vote2cap.inference.results import DescribedObject, Description
from vote2cap.report.surfaces import encode_surface
from vote2cap.report.viewer import write_viewer

pytestmark = pytest.mark.xdist_group("viewer")
MARKUP = "</script><img src=x onerror=\"document.title='run'\"> & <b>{{ 1 }}</b>"
SCAN_NAME = "<img src=x onerror=alert(1)>.ply"
BED, SHELF = "a Blue bed next to a chair", "a bookshelf"
RED, GREEN, BLUE, BLACK = (200, 0, 0), (0, 200, 0), (0, 0, 200), (0, 0, 0)


def make_box_mesh(centre, size, colour):
    mesh = trimesh.creation.box(size).subdivide_to_size(0.3)
    return mesh.vertices + centre, np.tile(colour, (len(mesh.vertices), 1)), mesh.faces


def merge_meshes(*meshes):
    xyz, rgb, faces = zip(*meshes)
    offsets = np.cumsum([0, *map(len, xyz)])
    triangles = np.concatenate([indices + offset for indices, offset in zip(faces, offsets)])
    return Mesh(np.concatenate(xyz), np.concatenate(rgb).astype("u1"), None, triangles)


@pytest.fixture(scope="module")
def viewer_path(tmp_path_factory):
    """A viewer of three scans; the first has a green floor, blue bed and occluded red chair."""
    chair, bed, shelf = (-2, 0, 0.5, 1, 1, 1), (2, 0, 0.5, 1, 2, 1), (0, 1.6, 0.5, 1, 0.3, 1)
    objects = [
        DescribedObject(box[:3], box[3:], label, score, caption, 0.0, ())
        for box, label, score, caption in (
            (chair, "chair", 0.9651, MARKUP),
            (bed, "bed", 0.4, BED),
            (shelf, "bookshelf", 0.3, SHELF),
        )
    ]
    room = merge_meshes(
        make_box_mesh((0, 0, 0), (7, 4, 0.01), GREEN), make_box_mesh(chair[:3], chair[3:], RED),
        make_box_mesh(bed[:3], bed[3:], BLUE),
        make_box_mesh((-1.6, -0.7, 1.5), (2.6, 2.6, 0.01), BLACK),
    )  # fmt: skip
    floor = np.random.default_rng(0).uniform((-1, -9, 0), (1, 9, 0.01), (20_000, 3))
    cloud = Mesh(floor, np.tile(GREEN, (len(floor), 1)), None, NO_TRIANGLES)
    scans = {
        f"/private/{SCAN_NAME}": Description([], objects, room),
        "corridor": Description([], [], cloud),
        "boxes only": Description([], objects[1:], Mesh(floor[:0], None, None, NO_TRIANGLES)),
    }
    write_viewer(scans, path := tmp_path_factory.mktemp("viewer") / "scans.html", SCANNET_CLASSES)
    return path


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as instance:
        yield instance


@pytest.fixture
def page(browser, viewer_path):
    with open_page(browser, viewer_path) as viewer_page:
        yield viewer_page


def get_visible_captions(page):
    return page.locator("#objects span:visible").all_text_contents()


def capture_canvas(page):
    wait_until_drawn(page)
    screenshot = page.locator("#picture").screenshot(style="#stage > :not(canvas) { opacity: 0 }")
    return np.array(Image.open(io.BytesIO(screenshot)))[3:-3, 3:-3, :3]


def mask_colour(pixels, colour):
    return (abs(pixels.astype(int) - colour) < 8).all(-1)


def find_colour_centroid(page, colour):
    rows, columns = np.nonzero(mask_colour(capture_canvas(page), colour))
    return columns.mean() + 3, rows.mean() + 3


def test_viewer_omits_the_directories_of_scan_paths(viewer_path):
    assert "private" not in viewer_path.read_text()


@needs_chromium
def test_search_filters_by_label_without_interpreting_markup(page):
    assert get_visible_captions(page) == [MARKUP, BED, SHELF]
    assert page.locator("#view option").all_text_contents() == [SCAN_NAME, "corridor", "boxes only"]
    expected = {"chair": MARKUP, "Chairs": MARKUP, "BLUE be": BED, "shelves": SHELF}
    for query, caption in (expected | {"beds next to a chair": BED}).items():
        page.get_by_role("searchbox").fill(query)
        assert get_visible_captions(page) == [caption], query
    page.get_by_role("searchbox").fill("")
    page.get_by_role("slider", name="Score at least").fill("0.97")
    assert page.locator("#objects b:visible").all_text_contents() == ["chair · 0.97"]
    page.click("#objects button:visible")
    assert page.text_content("#label span") == MARKUP
    assert page.title() != "run" and page.locator("img").count() == 0


@needs_chromium
def test_selection_is_synchronised_between_canvas_and_list(page):
    page.mouse.move(*(bed := find_colour_centroid(page, BLUE)))
    assert page.inner_text("#tip span") == BED
    page.mouse.click(*bed)
    assert page.inner_text("#objects [aria-pressed=true] span") == BED
    height, width, _ = capture_canvas(page).shape
    assert find_colour_centroid(page, BLUE) == pytest.approx((width / 2, height / 2), abs=25)

    page.click("#reset")
    initial = capture_canvas(page)
    assert not mask_colour(initial, RED).any()
    (chair := page.locator("#objects button").first).focus()
    page.keyboard.press("Enter")
    assert mask_colour(capture_canvas(page), RED).mean() > 0.04 and page.is_visible("#label")
    assert chair.evaluate("button => button === document.activeElement")
    page.keyboard.press("Escape")
    assert np.array_equal(capture_canvas(page), initial)


@needs_chromium
def test_controls_preserve_the_camera_pose_and_export_a_png(page):
    initial = capture_canvas(page)
    page.mouse.move(20, 300)
    page.mouse.down()
    page.mouse.move(90, 330)
    page.mouse.up()
    page.mouse.wheel(0, 100)
    centroid = find_colour_centroid(page, BLUE)
    assert not np.array_equal(capture_canvas(page), initial)
    page.fill("#search", "bed")
    page.uncheck("#boxes")
    page.check("#dark")
    page.locator("#height").evaluate("s => { s.value = 1.2; s.dispatchEvent(new Event('input')) }")
    assert find_colour_centroid(page, BLUE) == pytest.approx(centroid, abs=3)
    pixels = capture_canvas(page)
    assert mask_colour(pixels, RED).any() and pixels[0, 0].max() < 40

    page.uncheck("#dark")
    with page.expect_download() as download:
        page.click("#save")
    figure = np.array(Image.open(download.value.path()))[..., :3]
    assert figure.shape[1] == 2400 and (figure[0, 0] == 255).all()
    assert mask_colour(figure, BLUE).any()


@needs_chromium
def test_scene_selector_matches_the_view_after_back_navigation(page):
    page.select_option("#view", label="boxes only")
    assert get_visible_captions(page) == [BED, SHELF]
    page.goto("about:blank")
    page.go_back()
    wait_until_drawn(page)
    assert (page.input_value("#view"), len(get_visible_captions(page))) in (("0", 3), ("2", 2))


@needs_chromium
def test_mobile_viewport_fits_the_scene_and_handles_touch_input(browser, viewer_path):
    with open_page(browser, viewer_path, PHONE) as page:
        page.touchscreen.tap(*find_colour_centroid(page, BLUE))
        assert page.inner_text("#objects [aria-pressed=true] span") == BED
        page.select_option("#view", label="corridor")
        floor = mask_colour(capture_canvas(page), GREEN)
        assert floor.any() and not (floor[[0, -1]].any() or floor[:, [0, -1]].any())
        assert floor[190:210, 182:202].all()  # the splats leave no holes

        session = page.context.new_cdp_session(page)
        for event_type, radius in (("touchStart", 30), ("touchMove", 60), ("touchMove", 90)):
            touches = [{"x": 195 + side * radius, "y": 200, "id": side + 1} for side in (-1, 1)]
            session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touches})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        assert mask_colour(capture_canvas(page), GREEN).sum() > 2 * floor.sum()


def test_downsampling_preserves_the_surface_area_of_a_mesh():
    room = merge_meshes(make_box_mesh((0, 0, 1.25), (6, 5, 2.5), RED))
    surface = encode_surface(room, len(room.xyz) // 4)
    positions = np.frombuffer(b64decode(surface["xyz"]), "<u2").reshape(-1, 3) / 65535
    triangles = np.frombuffer(b64decode(surface["triangles"]), "<u4").reshape(-1, 3)
    mesh = trimesh.Trimesh(positions * surface["span"], triangles, process=False)
    assert len(positions) <= len(room.xyz) // 4 and mesh.area == pytest.approx(115, rel=0.15)


def test_clip_height_is_set_only_below_a_ceiling():
    room = merge_meshes(make_box_mesh((0, 0, 1.25), (6, 5, 2.5), RED))
    assert 2 < encode_surface(room, len(room.xyz) // 4)["cut"] < 2.4
    assert encode_surface(room.select_vertices(room.xyz[:, 2] < 2.4), 10**6)["cut"] is None
