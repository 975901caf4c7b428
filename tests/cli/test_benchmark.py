import pytest

from tests.support.fixtures import make_test_image, write_test_image

RECORD_KEYS = """
    schema_version job kind mode megapixels frames format output_format preview count
    command_seconds develop_seconds develop_ratio api_seconds engine_seconds gigabytes notices
"""


def test_benchmark_prints_record_of_simulated_capture(command):
    outcome = command("benchmark", "flash", "--megapixels", 0.02, "--repeats", 1, "--json")

    (record,) = outcome.records
    assert list(record) == RECORD_KEYS.split()
    assert (record["job"], record["megapixels"]) == ("flash, 0.02 MP dng to png", 0.02)
    assert min(record["api_seconds"], record["engine_seconds"]) > 0
    assert record["develop_ratio"] == pytest.approx(
        record["command_seconds"] / record["develop_seconds"]
    )
    assert 0.05 < record["gigabytes"] < 8


def test_benchmark_prints_table_for_suite(command):
    outcome = command("benchmark", "--suite", "startup", "--megapixels", 0.02, "--repeats", 1)

    _, _, help_row, info_row = outcome.stdout.splitlines()
    assert help_row.startswith("--help")
    assert info_row.startswith("info, 0.02 MP dng")


def test_benchmark_times_only_given_file(command, tmp_path):
    path = write_test_image(tmp_path / "photo.jpg", make_test_image(1))

    (record,) = command("benchmark", "--file", path, "--repeats", 1, "--json").records

    assert (record["job"], record["megapixels"]) == ("single, photo.jpg to png", None)
    assert record["develop_seconds"] is not None


def test_benchmark_rejects_video_format_for_flash(command):
    assert command("benchmark", "flash", "--format", "mp4").exit_code == 2
