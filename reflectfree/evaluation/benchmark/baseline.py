"""The baseline for speed: decode files as a plain script would, and save the last as a PNG.

Run by path, so that it imports nothing of reflectfree: python -P baseline.py OUTPUT INPUT...
"""

import sys

import cv2
import numpy as np
lazy import av
lazy import pillow_heif
lazy import rawpy


def decode_bgr(path: str) -> np.ndarray | None:
    """Return (H, W, 3) pixels of a photo, or of a video's last frame after decoding all."""
    match path.rpartition(".")[2].lower():
        case "jpg" | "jpeg" | "png" | "tif" | "tiff" | "webp":
            return cv2.imread(path)
        case "heic" | "heif":
            return np.asarray(pillow_heif.open_heif(path, bgr_mode=True))
        case "mp4" | "mov":
            with av.open(path) as container:
                last_frame = max(container.decode(video=0), key=lambda frame: frame.pts or 0)
                return last_frame.to_ndarray(format="bgr24")
    with rawpy.imread(path) as raw:
        return raw.postprocess(use_camera_wb=True)[..., ::-1]


def main(output_path: str, *input_paths: str) -> None:
    for input_path in input_paths:
        image = decode_bgr(input_path)
    assert image is not None
    cv2.imwrite(output_path, image)


if __name__ == "__main__":
    main(*sys.argv[1:])
