"""Compare the neighboring photos of one directory, camera and size, in bounded memory."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import batched, pairwise

import numpy as np

from reflectfree.batch.discovery import InputFile
from reflectfree.batch.similarity import PairSimilarity, ThumbnailDescriptor, compare_thumbnails
from reflectfree.errors import ReflectfreeError, format_for_cli
from reflectfree.io.read import read_thumbnail
from reflectfree.isp.resize import resize_to_max_side

CHUNK_FILE_COUNT = 64
EXIF_THUMBNAIL_SIDE = 160
KEYPOINT_THUMBNAIL_SIDE = 256
DECODED_THUMBNAIL_SIDE = 640  # larger than any EXIF thumbnail
MAX_SET_GAP_SECONDS = 60  # the longest gap within any set: time to raise the flash and charge it
# Capture times are reliable once this many more matching neighbors are within that gap than not.
MIN_CLOCK_EVIDENCE_COUNT = 20

type _Pair = tuple[InputFile, InputFile]


class PhotoSequence:
    """Photos in capture order, with the similarity of each consecutive pair.

    The order is that of the capture times, unless they are incomplete or the order of names makes
    more neighbors match. Only CHUNK_FILE_COUNT thumbnails are in memory at a time.

    Attributes:
        files: The photos whose thumbnails are readable.
        errors: The error message of each other photo.
    """

    def __init__(
        self,
        files_by_name: Sequence[InputFile],
        executor: Executor,
        report_progress: Callable[[int], None],
        *,
        use_capture_times: bool = True,
    ) -> None:
        self._executor = executor
        self._similarities: dict[_Pair, PairSimilarity] = {}
        self._clock_evidence_count = 0
        self.errors: dict[InputFile, str] = {}
        self.files = self._compare_neighbors(files_by_name, report_progress)
        if use_capture_times and all(file.capture_time for file in self.files):
            files_by_time = sorted(self.files, key=lambda file: file.capture_time or datetime.min)
            files_by_time = self._compare_neighbors(files_by_time, lambda file_count: None)
            self.files = max(files_by_time, self.files, key=self._count_matching_neighbors)

    def get_similarity(self, first: InputFile, second: InputFile) -> PairSimilarity:
        """Return the comparison of two consecutive elements of `files`."""
        return self._similarities[first, second]

    def has_lighting_change(self, first: InputFile, second: InputFile) -> bool:
        """Return whether a flash fired in exactly one of two consecutive photos.

        Cameras do not record a manual or off-camera flash, so two unset flags are no evidence.
        """
        if first.flash_fired or second.flash_fired:
            return first.flash_fired != second.flash_fired
        return self.get_similarity(first, second).has_lighting_change

    def _count_matching_neighbors(self, files: list[InputFile]) -> int:
        return sum(self._similarities[pair].is_same_view for pair in pairwise(files))

    def _compare_neighbors(
        self, files: Sequence[InputFile], report_progress: Callable[[int], None]
    ) -> list[InputFile]:
        """Store the similarity of the consecutive readable `files`, and return those files."""
        if len(files) > 1 and all(pair in self._similarities for pair in pairwise(files)):
            return list(files)
        descriptors: dict[InputFile, ThumbnailDescriptor] = {}
        for chunk in batched(files, CHUNK_FILE_COUNT, strict=False):
            descriptors = dict(list(descriptors.items())[-1:])
            chunk_descriptors = zip(
                chunk, self._executor.map(self._describe_file, chunk), strict=True
            )
            descriptors |= {
                file: descriptor for file, descriptor in chunk_descriptors if descriptor
            }
            pairs = [pair for pair in pairwise(descriptors) if pair not in self._similarities]
            similarities = self._executor.map(partial(self._compare_pair, descriptors), pairs)
            self._similarities.update(zip(pairs, similarities, strict=True))
            self._clock_evidence_count += sum(
                1 if compute_time_gap(*pair) <= MAX_SET_GAP_SECONDS else -1
                for pair in pairs
                if self._similarities[pair].is_same_view and all(x.capture_time for x in pair)
            )
            report_progress(len(chunk))
        return [file for file in files if file not in self.errors]

    def _compare_pair(
        self, descriptors: dict[InputFile, ThumbnailDescriptor], pair: _Pair
    ) -> PairSimilarity:
        first, second = descriptors[pair[0]], descriptors[pair[1]]
        has_reliable_clock = self._clock_evidence_count >= MIN_CLOCK_EVIDENCE_COUNT
        is_apart = has_reliable_clock and compute_time_gap(*pair) > MAX_SET_GAP_SECONDS
        with suppress(ReflectfreeError):  # an image can be damaged although its thumbnail is not
            if np.array_equal(first.log_intensity, second.log_intensity):
                # An editor may have copied one embedded thumbnail into different photos.
                first, second = (
                    ThumbnailDescriptor(resize_to_max_side(image, KEYPOINT_THUMBNAIL_SIDE))
                    for image in map(read_decoded_thumbnail, pair)
                )
            return compare_thumbnails(first, second, use_keypoints=not is_apart)
        return compare_thumbnails(first, second, use_keypoints=False)

    def _describe_file(self, file: InputFile) -> ThumbnailDescriptor | None:
        """A camera's JPEG embeds a small thumbnail, which is far cheaper than decoding the scan."""
        read_large_thumbnail = partial(read_thumbnail, file.path, KEYPOINT_THUMBNAIL_SIDE)
        try:
            if file.header and file.header.format == "JPEG" and file.capture_time:
                thumbnail = read_thumbnail(file.path, EXIF_THUMBNAIL_SIDE)
                return ThumbnailDescriptor(thumbnail, read_large_thumbnail)
            return ThumbnailDescriptor(read_large_thumbnail())
        except ReflectfreeError as error:
            self.errors[file] = format_for_cli(str(error))
            return None


def read_decoded_thumbnail(file: InputFile) -> np.ndarray:
    """Return (h, w, 3) uint8 pixels that do not come from an EXIF thumbnail, which can be stale."""
    side = KEYPOINT_THUMBNAIL_SIDE if file.kind == "raw" else DECODED_THUMBNAIL_SIDE
    return read_thumbnail(file.path, side)


def compute_time_gap(first: InputFile, second: InputFile) -> float:
    """Return the idle seconds between two photos, or 0 if either has no capture time."""
    if not (first.capture_time and second.capture_time):
        return 0.0
    interval = abs((second.capture_time - first.capture_time).total_seconds())
    exposure = max(file.header.exposure.seconds or 0 for file in (first, second) if file.header)
    return max(0.0, interval - 2 * exposure)  # long-exposure noise reduction doubles the exposure
