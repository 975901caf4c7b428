from pathlib import Path

from tests.support.fixtures import make_test_image, write_test_image


def test_info_continues_after_invalid_file(command):
    photo = write_test_image(Path("a.jpg"), make_test_image(1), time_seconds=0.25, flash_fired=True)

    process = command("info", "absent.jpg", photo)

    assert process.exit_code == 1
    for expected in ("160 x 120", "1/100 s", "fired", "Acme", "2025-06-01 09:00:00.250"):
        assert expected in process.stdout


def test_info_escapes_control_characters_in_names_and_metadata(command):
    photo = write_test_image(
        Path("a\u202e\u200f.jpg"), make_test_image(1), time_seconds=0, camera="X\x1b[2J"
    )

    process = command("info", photo, "absent\u2066.jpg")

    assert r"a\u202e\u200f.jpg" in process.stdout
    assert not set(process.stdout + process.stderr) & set("\x1b\u202e\u200f\u2066")
