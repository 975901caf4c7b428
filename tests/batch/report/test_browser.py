"""The report in Chromium, offline, and the round trip through overrides.toml."""

import base64
import io
import shutil
import tomllib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from reflectfree.core.notices import Notice
from tests.support.fixtures import CardBuilder, fake_separate, make_test_image, write_test_image

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")

MARKUP_NAME = "<img src=x onerror=\"document.title='run'\"> é #1 100%\u202e"
MARKUP_CAMERA = "</script><script>document.title='run'</script>"
CLOSE_CHOICE = Notice("layers-alike", "Either layer could be the subject.", warning=True)
# Replaces the browser's directory picker, which a test cannot operate.
FAKE_DIRECTORY_PICKER = """files => {
  window.files = files;
  window.showDirectoryPicker = async () => ({
    getFileHandle: async (name, options) => {
      if (!(name in files) && !options?.create) throw new DOMException("", "NotFoundError");
      return {
        getFile: async () => new File([files[name]], name),
        createWritable: async () => new WritableStream({
          write: (chunk) => void (files[name] = new TextDecoder().decode(chunk)),
        }),
      };
    },
  });
}"""


class ReportPage:
    """Operates a report as a user does."""

    def __init__(self, page):
        self.page = page

    def open(self, output_directory):
        self.output_directory = output_directory
        self.page.goto((output_directory / "report.html").as_uri())
        self.wait_for_image()

    def wait_for_image(self):
        self.wait_for_frame()
        expect(self.page.locator("#zoom")).not_to_be_empty(timeout=30_000)

    def wait_for_frame(self):
        self.page.evaluate("new Promise(requestAnimationFrame)")

    def select_set(self, name):
        self.page.locator(".set", has_text=name).click()
        self.wait_for_image()

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.wait_for_frame()

    def drag(self, start, end):
        """Drag between two points, given in pixels from the center of the canvas."""
        box = self.page.locator("#canvas").bounding_box()
        center = np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])
        self.page.mouse.move(*(center + start))
        self.page.mouse.down()
        self.page.mouse.move(*(center + end), steps=5)
        self.page.mouse.up()

    def read_canvas(self):
        """Return the RGB pixels within the bounding box of what is drawn."""
        self.wait_for_frame()
        data_url = self.page.evaluate("canvas.toDataURL()")
        image = Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2])))
        return np.asarray(image.crop(image.getbbox()).convert("RGB"), float)

    def export_corrections(self):
        """Save the downloads in the output directory, and return the parsed overrides."""
        downloads = []
        self.page.on("download", lambda download: downloads.append(download))
        with self.page.expect_download(lambda item: item.suggested_filename == "overrides.toml"):
            self.page.get_by_role("button", name="Export overrides.toml").click()
        for download in downloads:
            download.save_as(self.output_directory / download.suggested_filename)
        return tomllib.loads((self.output_directory / "overrides.toml").read_text("utf-8"))


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def report(browser):
    errors, urls = [], []
    with browser.new_context(offline=True, viewport={"width": 1200, "height": 700}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("requestfailed", lambda request: errors.append(request.url))
        page.on("request", lambda request: urls.append(request.url))
        yield ReportPage(page)
    assert errors == []
    assert all(url.startswith(("file:", "data:", "blob:")) for url in urls)


@pytest.fixture
def run_batch(command, tmp_path, engine):
    """Process a pair (IMG_1, 2), a lone photo (3), a burst (4 to 6) and a pair (7, 8)."""
    CardBuilder(tmp_path / "card").add_pair(1).add_single(2).add_burst(3).add_pair(4)

    def run(*arguments):
        outcome = command("batch", "card", "-o", "out", "--json", *arguments)
        assert outcome.exit_code == 0, outcome.stderr
        return [record["status"] for record in sorted(outcome.records, key=lambda x: x["inputs"])]

    return run


def read_image(path):
    return np.asarray(Image.open(path).convert("RGB"), float)


def compute_mean_error(image, expected):
    return np.abs(image - expected).mean()


def test_exported_strength_and_mask_reproduce_preview(report, run_batch, tmp_path):
    run_batch()
    result_path = tmp_path / "out/IMG_1_reflectfree.png"
    original, first_result = read_image(tmp_path / "card/IMG_1.jpg"), read_image(result_path)
    report.open(tmp_path / "out")
    report.page.get_by_label("Strength").fill("0.6")
    report.page.get_by_role("button", name="100%").click()
    report.page.get_by_role("button", name="Protect", exact=True).click()
    report.page.get_by_label("Brush size").fill("50")
    report.drag((-50, -40), (-50, 40))
    report.press_keys("v")
    preview = report.read_canvas()

    overrides = report.export_corrections()

    assert list(overrides) == ["IMG_1.jpg"]
    assert overrides["IMG_1.jpg"]["strength"] == 0.6
    assert run_batch() == ["done", "lone", "skipped", "skipped"]
    result = read_image(result_path)
    assert np.array_equal(result[30:90, 20:40], original[30:90, 20:40])
    assert compute_mean_error(result, first_result) > 10
    assert compute_mean_error(result, preview) < 2

    report.open(tmp_path / "out")
    report.press_keys("2", "z")
    expect(report.page.locator("#strength-value")).to_have_text("60%")
    expect(report.page.locator("#status")).to_be_empty()
    assert compute_mean_error(report.read_canvas(), result) < 2


def test_strength_slider_interpolates_in_linear_light(report, run_batch, tmp_path, monkeypatch):
    def remove_most_light(capture, options, progress):
        separation = fake_separate(capture, options, progress)
        return replace(separation, reflection=separation.reflection * np.float16(1.9))

    monkeypatch.setattr("reflectfree.pipeline.runner.separate_capture", remove_most_light)
    run_batch("--strength", 0.5)
    report.open(tmp_path / "out")
    report.press_keys("z", "2")
    half_strength = report.read_canvas()
    report.page.get_by_label("Strength").fill("1")
    full_strength = report.read_canvas()
    report.page.get_by_label("Strength").fill("0")
    zero_strength = report.read_canvas()

    expected = read_image(tmp_path / "out/IMG_1_reflectfree.png")
    assert compute_mean_error(half_strength, expected) < 2
    assert compute_mean_error((full_strength + zero_strength) / 2, expected) > 10


def test_brush_extends_existing_mask(report, run_batch, tmp_path):
    mask = np.full((120, 160), 255, np.uint8)
    mask[:, :40] = 0
    (tmp_path / "out").mkdir()
    Image.fromarray(mask).save(tmp_path / "out/left.png")
    (tmp_path / "out/overrides.toml").write_text('["IMG_1.jpg"]\nmask = "left.png"\n')
    run_batch()
    report.open(tmp_path / "out")
    report.press_keys("z", "r", "[", "[", "[", "[")
    report.drag((-60, 30), (-60, 40))
    report.press_keys("p")
    report.drag((50, -30), (60, -30))
    report.drag((0, 0), (1, 1))
    report.press_keys("Control+z")

    overrides = report.export_corrections()

    exported = read_image(tmp_path / "out" / overrides["IMG_1.jpg"]["mask"])[..., 0]
    assert [exported[10, 10], exported[95, 20], exported[30, 135], exported[60, 80]] == [0, 255] * 2


def test_close_choice_shows_both_layers_and_exports_swap(report, run_batch, tmp_path, monkeypatch):
    def separate_ambiguously(capture, options, progress):
        separation = fake_separate(capture, options, progress)
        scale = np.float16(1.6 if options.swap else 0.4)
        notices = (CLOSE_CHOICE,) if capture.mode == "burst" else ()
        return replace(separation, reflection=separation.reflection * scale, notices=notices)

    monkeypatch.setattr("reflectfree.pipeline.runner.separate_capture", separate_ambiguously)
    run_batch()
    result_path = tmp_path / "out/IMG_5_reflectfree.png"
    first_result = read_image(result_path)
    report.open(tmp_path / "out")
    report.press_keys("z")
    both_layers = report.read_canvas()
    report.page.get_by_role("button", name="Keep this layer (swap)").click()

    assert report.export_corrections() == {"IMG_5.jpg": {"swap": True}}
    assert run_batch() == ["skipped", "lone", "done", "skipped"]
    assert compute_mean_error(both_layers[:, :160], first_result) < 2
    assert compute_mean_error(both_layers[:, -160:], read_image(result_path)) < 2


def test_export_keeps_existing_tables_and_comments(report, run_batch, tmp_path):
    text = (
        '# My notes\n\n["other card/é.jpg"]\nskip = true\n\n'
        '# Too strong\n["IMG_1.jpg"]\nstrength = 0.8\nmode = "flash"  # certainly\n'
    )
    (tmp_path / "out").mkdir()
    (tmp_path / "out/overrides.toml").write_text(text, "utf-8")
    run_batch()
    report.open(tmp_path / "out")
    expect(report.page.locator("#strength-value")).to_have_text("80%")
    report.press_keys(",")

    report.export_corrections()

    assert (tmp_path / "out/overrides.toml").read_text("utf-8") == text.replace("0.8", "0.75")


def test_reference_mode_and_skip_survive_reload_and_apply(report, run_batch, tmp_path):
    run_batch()
    report.open(tmp_path / "out")
    report.press_keys("ArrowDown")
    report.page.get_by_label("Reference").select_option("IMG_4.jpg")
    report.press_keys("j", "x", "End")
    report.page.get_by_label("Mode").select_option("single")
    report.open(tmp_path / "out")

    assert report.export_corrections() == {
        "IMG_5.jpg": {"reference": "IMG_4.jpg"},
        "IMG_7.jpg": {"skip": True},
        "IMG_3.jpg": {"mode": "single"},
    }
    assert run_batch() == ["skipped", "done", "done", "skipped"]
    assert (tmp_path / "out/IMG_3_reflectfree.png").exists()
    assert (tmp_path / "out/IMG_4_reflectfree.png").exists()


def test_drag_pans_photo_at_actual_size(report, command, tmp_path, engine):
    image = np.asarray(Image.fromarray(make_test_image(1)).resize((1600, 1200)))
    write_test_image(tmp_path / "card/large.png", image)
    command("batch", "card", "-o", "out", "--mode", "single")
    report.open(tmp_path / "out")
    report.press_keys("3", "z")
    centered = report.read_canvas()

    report.drag((0, 0), (100, 50))

    assert np.array_equal(report.read_canvas()[50:, 100:], centered[:-50, :-100])
    report.press_keys(*["Shift+ArrowLeft", "Shift+ArrowUp"] * 5)
    assert compute_mean_error(report.read_canvas()[:300, :300], image[:300, :300]) < 1


def test_save_to_directory_asks_before_replacing_edited_file(report, run_batch, tmp_path):
    run_batch()
    report.open(tmp_path / "out")
    files = {"report.html": "page", "overrides.toml": "# written after the report"}
    report.page.evaluate(FAKE_DIRECTORY_PICKER, files)
    report.press_keys("x")

    report.page.once("dialog", lambda dialog: dialog.dismiss())
    report.page.get_by_role("button", name="Save to directory").click()
    expect(report.page.locator("#status")).to_contain_text("Not exported")
    assert report.page.evaluate("files") == files

    report.page.once("dialog", lambda dialog: dialog.accept())
    report.page.get_by_role("button", name="Save to directory").click()
    expect(report.page.locator("#status")).to_contain_text("Saved")
    assert report.page.evaluate("files")["overrides.toml"] == '["IMG_1.jpg"]\nskip = true\n'


def test_moved_report_shows_markup_in_names_as_text(report, command, tmp_path, engine):
    for index in range(2):
        path = tmp_path / f"card/{MARKUP_NAME}{index}.jpg"
        write_test_image(
            path, make_test_image(4, shift=index), time_seconds=0, camera=MARKUP_CAMERA
        )
    command("batch", "card", "-o", "out")
    moved_directory = (tmp_path / "out").rename(tmp_path / "moved #1")

    report.open(moved_directory)
    report.press_keys("x")

    text = report.page.locator("body").inner_text()
    assert report.page.title() == "reflectfree report"
    assert MARKUP_NAME.replace("\u202e", r"\u202e") in text and "\u202e" not in text
    assert MARKUP_CAMERA in text
    assert report.page.evaluate("[...document.images].map(x => x.naturalWidth)") == [160]
    assert report.export_corrections() == {f"{MARKUP_NAME}1.jpg": {"skip": True}}
