from reflectfree.evaluation.dataset import find_cases

FILE_NAMES = """
    set/7_ambient.jpg set/7_flash.jpg set/7_ambient_T.jpg set/7_ambient_R.jpg set/7_ambient.dng
    set/8_ambient.jpg set/8_flash.jpg sweep/transmission.png one/input.png one/transmission.png
    sweep/frame_9.png sweep/frame_10.png sweep/frame_11.png
"""


def test_find_cases_groups_files_by_directory_and_prefix(tmp_path):
    for name in FILE_NAMES.split():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def describe_cases(mode=None):
        cases = find_cases(tmp_path, mode)
        return [(case.name, case.mode, *(path.name for path in case.input_paths)) for case in cases]

    assert describe_cases() == [
        ("one", "single", "input.png"),
        ("set/7", "flash", "7_ambient.jpg", "7_flash.jpg"),
        ("sweep", "burst", "frame_9.png", "frame_10.png", "frame_11.png"),
    ]
    single_inputs = [case[2] for case in describe_cases("single")]
    assert single_inputs == ["input.png", "7_ambient.jpg", "frame_10.png"]
