from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest

import reflectfree
from reflectfree.core.options import RemovalOptions
from reflectfree.core.separation import Separation
from reflectfree.pipeline import runner
from reflectfree.pipeline.inputs import open_capture
from reflectfree.pipeline.outputs import OutputPlan
from tests.support.fixtures import fake_separate, make_test_image, write_test_image

CPU_ALLOCATION_ERROR = RuntimeError("DefaultCPUAllocator: can't allocate memory")


@pytest.fixture
def model_stores(monkeypatch):
    """Replace ModelStore with a fake that accepts any device, and list the instances."""
    instances = []

    def make_model_store(device, weights, backbone_directory):
        device = SimpleNamespace(type=device)
        instances.append(SimpleNamespace(device=device, backbone_directory=backbone_directory))
        return instances[-1]

    monkeypatch.setattr(runner, "ModelStore", make_model_store)
    monkeypatch.setattr(runner, "separate_single", lambda photo, *_: Separation(photo, None))
    runner._load_model_store.cache_clear()
    yield instances
    runner._load_model_store.cache_clear()


@pytest.mark.parametrize(("quarter_turns", "orientation"), [(0, 6), (1, 6), (3, 8), (1, 1), (2, 3)])
def test_remove_reflection_orients_result_like_reference_selected_by_engine(
    tmp_path, monkeypatch, quarter_turns, orientation
):
    first = write_test_image(tmp_path / "first.png", make_test_image(1, with_flash=True))
    image = np.rot90(make_test_image(1), quarter_turns)
    second = write_test_image(tmp_path / "second.png", image, orientation=orientation)
    monkeypatch.setattr(runner, "separate_capture", fake_separate)
    expected = reflectfree.flash(second, first)
    monkeypatch.setattr(
        runner,
        "separate_capture",
        lambda capture, *rest: fake_separate(replace(capture, reference_index=1), *rest),
    )

    actual = reflectfree.flash(first, second)

    assert actual.reference == second
    np.testing.assert_array_equal(actual.transmission, expected.transmission)
    assert actual.separation.steps["cue"].shape == expected.separation.steps["cue"].shape


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_remove_reflection_refuses_non_finite_reflection(command, pair, monkeypatch, value):
    def separate_with_invalid_value(*arguments):
        separation = fake_separate(*arguments)
        separation.reflection[-1, -1, -1] = value
        return separation

    monkeypatch.setattr(runner, "separate_capture", separate_with_invalid_value)

    process = command("flash", *pair)

    assert (process.exit_code, list(Path().glob("*.png"))) == (1, [])
    assert "NaN or infinity" in process.stderr


def test_remove_reflection_refuses_nan_confidence(monkeypatch):
    monkeypatch.setattr(
        runner, "separate_capture", lambda *args: replace(fake_separate(*args), confidence=np.nan)
    )

    with pytest.raises(reflectfree.ReflectfreeError, match="NaN"):
        reflectfree.single(make_test_image(1))


@pytest.mark.parametrize(
    ("device", "message"), [("cuda", "CUDA out of memory"), ("mps", "MPS backend out of memory")]
)
def test_separate_capture_falls_back_to_cpu_when_gpu_is_out_of_memory(
    model_stores, monkeypatch, device, message
):
    def separate_only_on_cpu(photo, model_store, progress):
        if model_store.device.type != "cpu":
            raise RuntimeError(message)
        return Separation(photo, None)

    monkeypatch.setattr(runner, "separate_single", separate_only_on_cpu)

    result = reflectfree.single(make_test_image(1), device=device)

    assert [notice.code for notice in result.notices] == ["gpu-full"]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_remove_reflection_reports_cpu_out_of_memory_in_one_line(
    command, pair, model_stores, monkeypatch, device
):
    def fail_allocation(*_):
        raise CPU_ALLOCATION_ERROR

    monkeypatch.setattr(runner, "separate_single", fail_allocation)

    process = command("single", pair[0], "--device", device, "--json")

    assert (process.exit_code, process.statuses) == (1, ["failed"])
    assert process.stderr.startswith(f"Error: {pair[0]}: out of memory")
    assert process.stderr.endswith("use --preview\n")


def test_separate_capture_propagates_other_runtime_errors(model_stores, monkeypatch):
    def fail_with_shape_error(*_):
        raise RuntimeError("shape mismatch")

    monkeypatch.setattr(runner, "separate_single", fail_with_shape_error)

    with pytest.raises(RuntimeError, match="shape mismatch"):
        reflectfree.single(make_test_image(1), device="cuda")
    assert len(model_stores) == 1


def test_get_model_store_takes_backbone_from_argument_then_environment(
    command, pair, model_stores, monkeypatch
):
    monkeypatch.setenv("REFLECTFREE_BACKBONE", "variable")

    reflectfree.single(pair[0], device="cpu")
    reflectfree.single(pair[0], device="cpu", backbone="keyword")
    command("single", pair[0], "--device", "cpu", "--backbone", "option")

    directories = [str(store.backbone_directory) for store in model_stores]
    assert directories == ["variable", "keyword", "option"]


def test_get_model_store_loads_once_for_many_photos(command, frames, model_stores):
    assert command("single", *frames, "--device", "cpu").exit_code == 0
    assert len(model_stores) == 1


def test_process_capture_raises_cancelled_error_at_next_stage(engine, pair, tmp_path):
    cancel_event, stages = Event(), []

    def cancel_at_first_stage(stage, fraction):
        stages.append(stage)
        cancel_event.set()

    with pytest.raises(CancelledError):
        runner.process_capture(
            open_capture("flash", pair),
            RemovalOptions(),
            lambda reference: OutputPlan(tmp_path / "out.png"),
            cancel_at_first_stage,
            cancel_event,
        )

    assert (stages, (tmp_path / "out.png").exists()) == (["reading"], False)


def test_process_capture_keeps_file_created_during_separation(command, pair, monkeypatch):
    def separate_and_create_file(*arguments):
        Path("out.png").write_text("user data")
        return fake_separate(*arguments)

    monkeypatch.setattr(runner, "separate_capture", separate_and_create_file)

    assert command("flash", *pair, "-o", "out.png").exit_code == 1
    assert Path("out.png").read_text() == "user data"
