"""The DNG tags that LibRaw ignores or does not expose, and their interpretation."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL.ExifTags import Base

from reflectfree.core.metadata import DNG_PROFILE_TAGS, Tag
from reflectfree.io.tiff_ifd import (
    BYTE_TYPES,
    UNDEFINED,
    get_numeric_values,
    is_writable,
    make_long_tag,
)
from reflectfree.isp.dng_color import ILLUMINANT_TEMPERATURES, Calibration, CameraProfile
from reflectfree.isp.dng_linearization import SensorLevels
from reflectfree.isp.dng_opcodes import Opcode, parse_opcode_list, serialize_opcode_list

CFA_PATTERN = 33422  # Pillow's Base.CFAPattern is the EXIF tag, which DNG does not use
_DEFAULT_USER_CROP, _PROFILE_GAIN_TABLE_MAP = 51125, 52525
# (CalibrationIlluminant, ColorMatrix, CameraCalibration, ForwardMatrix) of each illuminant.
_ILLUMINANT_TAGS = (
    (Base.CalibrationIlluminant1, Base.ColorMatrix1, Base.CameraCalibration1, Base.ForwardMatrix1),
    (Base.CalibrationIlluminant2, Base.ColorMatrix2, Base.CameraCalibration2, Base.ForwardMatrix2),
    (52529, 52531, 52530, 52532),
)
COLOR_TAGS = (
    *(code for codes in _ILLUMINANT_TAGS for code in codes),
    *(Base.UniqueCameraModel, Base.AnalogBalance),
    *(Base.CameraCalibrationSignature, Base.ProfileCalibrationSignature),
)
DEMOSAIC_TAGS = (
    *(Base.Make, Base.Model, Base.DNGVersion, Base.AsShotNeutral),
    *(Base.CFARepeatPatternDim, CFA_PATTERN, Base.CFAPlaneColor, Base.DefaultScale),
)
_LEVEL_TAGS = (
    *(Base.ActiveArea, Base.LinearizationTable, Base.BlackLevelRepeatDim, Base.BlackLevel),
    *(Base.BlackLevelDeltaH, Base.BlackLevelDeltaV, Base.WhiteLevel),
)
_OPCODE_TAGS = (Base.OpcodeList1, Base.OpcodeList2, Base.OpcodeList3)
_RAW_IMAGE_TAGS = (
    *(Base.DefaultCropOrigin, Base.DefaultCropSize, _DEFAULT_USER_CROP, _PROFILE_GAIN_TABLE_MAP),
)
_BASELINE_TAGS = (Base.BaselineExposure, 51109)  # the second is BaselineExposureOffset
_MAX_BASELINE_STOPS = 16.0
_USED_TAGS = frozenset(
    {*COLOR_TAGS, *DEMOSAIC_TAGS, *_LEVEL_TAGS, *_OPCODE_TAGS, *_RAW_IMAGE_TAGS}
    | {*DNG_PROFILE_TAGS, *_BASELINE_TAGS, Base.AsShotWhiteXY}
)


@dataclass(frozen=True)
class DngTags:
    """The tags of a DNG's first IFD and raw IFD. Empty for other raw formats."""

    tags: dict[int, Tag] = field(default_factory=dict)

    def get_values(self, code: int) -> np.ndarray:
        """Return the tag's values as a float vector, which is empty if the tag is absent."""
        return np.array(get_numeric_values(self.tags.get(code)), np.float64)

    def select_tags(self, codes: Iterable[int]) -> dict[int, Tag]:
        return {code: self.tags[code] for code in codes if code in self.tags}

    def get_opcodes(self, list_number: int) -> list[Opcode]:
        """Return OpcodeList1, 2 or 3."""
        tag = self.tags.get(_OPCODE_TAGS[list_number - 1])
        return parse_opcode_list(tag.values) if tag and isinstance(tag.values, bytes) else []

    def get_baseline_exposure(self) -> float:
        """Return BaselineExposure plus the profile's offset, in stops."""
        stops = np.nan_to_num(sum(self.get_values(code)[:1].sum() for code in _BASELINE_TAGS))
        return float(np.clip(stops, -_MAX_BASELINE_STOPS, _MAX_BASELINE_STOPS))

    def get_calibration_tags(self) -> dict[int, Tag]:
        """Return the color calibration and the embedded camera profile, for a DNG result."""
        if Base.ColorMatrix1 not in self.tags:
            return {}
        return self.select_tags([*COLOR_TAGS, *DNG_PROFILE_TAGS])

    def get_raw_image_tags(self, shape: tuple[int, int]) -> dict[int, Tag]:
        """Return the crop and the unapplied opcodes, for a DNG result of the full-size `shape`."""
        tags = self.select_tags(_RAW_IMAGE_TAGS)
        if len(set(self.get_values(Base.DefaultScale))) > 1:
            return {}  # LibRaw has resampled to square pixels, which invalidates all coordinates
        opcodes = [opcode for number in (2, 3) for opcode in self.get_opcodes(number)]
        if opcodes := [opcode for opcode in opcodes if not opcode.is_photometric]:
            tags[Base.OpcodeList3] = Tag(UNDEFINED, serialize_opcode_list(opcodes))
        size = self.get_values(Base.DefaultCropSize)
        origin = np.resize(self.get_values(Base.DefaultCropOrigin), 2)
        # LibRaw drops a first row or column at an odd offset, so the crop may no longer fit.
        if size.size == 2 and (origin + size > shape[::-1]).any():
            origin = origin.clip(0, np.subtract(shape[::-1], 1))
            size = size.clip(1, shape[::-1] - origin)
            tags[Base.DefaultCropOrigin] = make_long_tag(*map(int, origin))
            tags[Base.DefaultCropSize] = make_long_tag(*map(int, size))
        return tags and tags | {
            Base.ImageLength: make_long_tag(shape[0]),
            Base.ImageWidth: make_long_tag(shape[1]),
        }

    def get_sensor_levels(self, plane_count: int, default_white: float) -> SensorLevels:
        repeat_shape = self.get_values(Base.BlackLevelRepeatDim).astype(int).clip(1, 8)
        repeat_shape = repeat_shape if repeat_shape.size == 2 else np.ones(2, int)
        white = self.get_values(Base.WhiteLevel)
        return SensorLevels(
            table=self.get_values(Base.LinearizationTable),
            black=np.resize(self.get_values(Base.BlackLevel), (*repeat_shape, plane_count)),
            row_deltas=self.get_values(Base.BlackLevelDeltaV),
            column_deltas=self.get_values(Base.BlackLevelDeltaH),
            white=np.resize(white if white.size else default_white, plane_count),
        )

    def compute_white_xy_neutral(self) -> np.ndarray | None:
        """Return the (3,) camera RGB of AsShotWhiteXY, or None if the file has no such tag."""
        white_xy, profile = self.get_values(Base.AsShotWhiteXY), self._get_camera_profile()
        if white_xy.size != 2 or profile is None:
            return None
        neutral = profile.compute_neutral(white_xy)
        return neutral if neutral.min() > 0 else None

    def compute_camera_to_srgb_matrix(self, neutral: np.ndarray) -> np.ndarray | None:
        """Return the matrix for the scene illuminant, or None if LibRaw's matrix is sufficient."""
        profile = self._get_camera_profile()
        if profile is None or (
            len(profile.calibrations) == 1 and profile.calibrations[0].forward_matrix is None
        ):
            return None
        return profile.compute_camera_to_srgb_matrix(neutral)

    def _get_camera_profile(self) -> CameraProfile | None:
        def get_matrix(code: int) -> np.ndarray | None:
            values = self.get_values(code)
            return values.reshape(3, 3) if values.size == 9 and values.any() else None

        # The forward matrices of a profile with a hue/saturation map are desaturated on purpose,
        # and are correct only together with that map, which is not applied.
        has_hue_saturation_map = Base.ProfileHueSatMapData1 in self.tags
        is_calibration_valid = self.tags.get(Base.CameraCalibrationSignature) == self.tags.get(
            Base.ProfileCalibrationSignature
        )
        calibrations = []
        for illuminant_code, color_code, calibration_code, forward_code in _ILLUMINANT_TAGS:
            if (color_matrix := get_matrix(color_code)) is not None:
                camera_calibration = get_matrix(calibration_code) if is_calibration_valid else None
                illuminant = int(self.get_values(illuminant_code)[:1].sum())
                calibrations.append(
                    Calibration(
                        ILLUMINANT_TEMPERATURES.get(illuminant),
                        color_matrix,
                        np.eye(3) if camera_calibration is None else camera_calibration,
                        None if has_hue_saturation_map else get_matrix(forward_code),
                    )
                )
        analog_balance = self.get_values(Base.AnalogBalance)
        analog_balance = analog_balance if analog_balance.size == 3 else np.ones(3)
        return CameraProfile(calibrations, analog_balance) if calibrations else None


def read_dng_tags(*pages: Any) -> DngTags:
    """Read the tags of `tifffile.TiffPage`s as they are stored; tifffile reinterprets some."""
    tags = {}
    for page in pages:
        file = page.parent.filehandle
        for entry in page.tags:
            if entry.code not in _USED_TAGS:
                continue
            file.seek(entry.valueoffset)
            values, field_type = file.read(entry.valuebytecount), int(entry.dtype)
            if field_type not in BYTE_TYPES:
                dtype = page.parent.byteorder + entry.dataformat[-1]
                values = tuple(np.frombuffer(values, dtype).tolist())
            if is_writable(tag := Tag(field_type, values)):
                tags[entry.code] = tag
    return DngTags(tags if Base.DNGVersion in tags else {})
