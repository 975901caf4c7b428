import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflectfree.io.read import read_header, read_photo
from reflectfree.io.readers.png import read_png_chunks
from reflectfree.isp.icc import get_profile_to_srgb_matrix
from tests.support.fuzzing import fuzz_settings
from tests.support.sample_files import make_camera_exif, make_scene

SRGB_CHROMATICITIES = struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)
ADOBE_CHROMATICITIES = struct.pack(">8I", 31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000)
LINEAR_GAMMA, DISPLAY_GAMMA = (100_000).to_bytes(4), (45455).to_bytes(4)


def write_png(directory, image, chunks, *, is_trailing=False):
    """Insert (type, payload) `chunks` after IHDR, or before IEND."""
    data = imagecodecs.png_encode(image)
    inserted = b"".join(
        len(payload).to_bytes(4) + name + payload + zlib.crc32(name + payload).to_bytes(4)
        for name, payload in chunks
    )
    offset = len(data) - 12 if is_trailing else 33
    (path := directory / "a.png").write_bytes(data[:offset] + inserted + data[offset:])
    return path


@pytest.mark.parametrize("shape", [(4, 4), (4, 4, 3)])
@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([], 0.216),
        ([(b"gAMA", LINEAR_GAMMA)], 0.502),
        ([(b"gAMA", DISPLAY_GAMMA), (b"cHRM", SRGB_CHROMATICITIES)], 0.216),
        ([(b"gAMA", LINEAR_GAMMA), (b"sRGB", b"\0")], 0.216),
        ([(b"gAMA", LINEAR_GAMMA), (b"cICP", bytes([1, 13, 0, 1]))], 0.216),
        ([(b"cICP", bytes([1, 13, 0, 0]))], 0.225),  # narrow range
        ([(b"cICP", bytes([9, 16, 0, 1]))], 0.464),  # 94 cd/m2 in PQ
    ],
)
def test_read_photo_linearizes_by_color_chunks(tmp_path, shape, chunks, expected):
    photo = read_photo(write_png(tmp_path, np.full(shape, 128, np.uint8), chunks))
    assert photo.to_linear_rgb().mean() == pytest.approx(expected, abs=0.004)


def test_read_photo_uses_chrm_primaries(tmp_path):
    chunks = [(b"gAMA", DISPLAY_GAMMA), (b"cHRM", ADOBE_CHROMATICITIES)]
    profile = read_photo(write_png(tmp_path, make_scene(), chunks)).profile
    assert get_profile_to_srgb_matrix(profile)[0, 0] == pytest.approx(1.4, abs=0.01)


@pytest.mark.parametrize("is_trailing", [False, True])
@pytest.mark.parametrize("chunk_type", [b"tEXt", b"zTXt", b"iTXt"])
def test_read_header_reads_raw_profile_exif(tmp_path, chunk_type, is_trailing):
    exif = make_camera_exif().tobytes()
    text = f"\nexif\n{len(exif):8}\n{exif.hex('\n', -36)}\n".encode()
    body = {b"tEXt": text, b"zTXt": b"\0" + zlib.compress(text), b"iTXt": b"\0\0\0\0" + text}
    chunks = [(chunk_type, b"Raw profile type exif\0" + body[chunk_type])]
    path = write_png(tmp_path, make_scene(), chunks, is_trailing=is_trailing)
    assert read_header(path).camera == "Maker Model X"


@pytest.mark.parametrize(("size", "is_read"), [(2**21, True), (2**25, False)])
def test_read_photo_accepts_large_compressed_text(tmp_path, size, is_read):
    chunks = [(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b" " * size))]
    path = write_png(tmp_path, make_scene(), chunks)
    np.testing.assert_array_equal(read_photo(path).pixels, make_scene())
    assert (b"xmp" in read_png_chunks(io.BytesIO(path.read_bytes()))) == is_read


@fuzz_settings
@given(
    st.lists(
        st.tuples(
            st.sampled_from([b"cICP", b"iCCP", b"gAMA", b"cHRM", b"eXIf", b"zTXt", b"iTXt"]),
            st.sampled_from([b"", b"Raw profile type exif\0", b"XML:com.adobe.xmp\0"]),
            st.binary(max_size=40)
            | st.lists(st.integers(0, 100_000), min_size=8, max_size=8).map(
                lambda values: struct.pack(">8I", *values)
            ),
        ),
        max_size=4,
    )
)
def test_read_photo_returns_finite_image_for_any_ancillary_chunks(tmp_path, chunks):
    chunks = [(chunk_type, prefix + body) for chunk_type, prefix, body in chunks]
    linear_rgb = read_photo(write_png(tmp_path, make_scene(8, 8), chunks)).to_linear_rgb()
    assert linear_rgb.shape == (8, 8, 3)
    assert 0 <= linear_rgb.min() <= linear_rgb.max() <= 1.001
