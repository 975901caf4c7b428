import pytest

from reflectfree.core.options import RemovalOptions
from reflectfree.evaluation.benchmark.baseline import decode_bgr
from reflectfree.evaluation.benchmark.inputs import write_capture, write_jpeg_card
from reflectfree.evaluation.benchmark.jobs import SUITES, BenchmarkJob, select_suite_jobs
from reflectfree.evaluation.benchmark.runner import run_benchmark


def test_select_suite_jobs_filters_modes_and_replaces_sizes():
    jobs = select_suite_jobs(["large", "preview"], ["flash"], [0.5])

    assert [job.label for job in jobs] == [
        "flash, 0.5 MP dng to png",
        "flash --preview, 0.5 MP dng to png",
    ]


def test_select_suite_jobs_lists_each_job_of_all_suites_once():
    labels = [job.label for job in select_suite_jobs(["all"], [], [])]

    assert sorted(labels) == sorted({job.label for jobs in SUITES.values() for job in jobs})


@pytest.mark.parametrize(
    ("input_format", "file_count"), [("dng", 3), ("jpg", 3), ("heic", 3), ("mp4", 1)]
)
def test_write_capture_writes_files_that_baseline_decodes(tmp_path, input_format, file_count):
    job = BenchmarkJob("burst", 0.0192, frame_count=3, input_format=input_format)

    paths = write_capture(job, tmp_path)

    assert [decode_bgr(str(path)).shape for path in paths] == [(120, 160, 3)] * file_count


def test_write_jpeg_card_writes_sets_that_batch_recognizes(command, tmp_path):
    write_jpeg_card(BenchmarkJob(kind="dry-run", megapixels=0.1, count=8), tmp_path / "card")

    records = command("batch", "card", "--dry-run", "--json").records

    sets = [(record["mode"], len(record["inputs"])) for record in records]
    assert sets == [("flash", 2), ("burst", 5), (None, 1)]


def test_run_benchmark_reports_batch_ratio_per_set(tmp_path):
    job = BenchmarkJob("flash", 0.05, kind="batch", count=2)

    record = run_benchmark(job, RemovalOptions(device="cpu"), 1, tmp_path)

    assert record.develop_ratio == pytest.approx(
        record.command_seconds / 2 / record.develop_seconds
    )
    assert record.api_seconds is None
