from pathlib import Path

from reflectfree.utils.sorting import get_natural_sort_key


def test_get_natural_sort_key_orders_by_directory_then_number():
    expected = [Path(name) for name in ("9.jpg", "img_9.jpg", "IMG_10.jpg", "a/IMG_1.jpg")]

    assert sorted(expected[2:] + expected[:2], key=get_natural_sort_key) == expected
