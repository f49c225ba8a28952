"""Read enough of H.264's headers to see a lost frame, which FFmpeg's decoder conceals without an error.

The syntax is that of ITU-T H.264, 7.3.2.1.1 (sequence parameter set) and 7.3.3 (slice header).
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

_START_CODE = re.compile(b"\0\0\1")
_SLICE, _IDR_SLICE, _SEQUENCE_PARAMETER_SET = 1, 5, 7
_INTRA_SLICE_TYPES = (2, 4)
_PROFILES_WITHOUT_CHROMA_FORMAT = (66, 77, 88)
_MAX_HEADER_BYTES = 600
_SLICE_HEADER_BYTES = 16
_AVCC_VERSION = b"\1"
_AVCC_SPS_OFFSET = 8


class _BitReader:
    """Raises ValueError at the end of the data."""

    def __init__(self, payload: bytes) -> None:
        unescaped = payload.replace(b"\0\0\3", b"\0\0")
        self._value = int.from_bytes(unescaped, "big")
        self._remaining_bits = 8 * len(unescaped)

    def read_bits(self, bit_count: int) -> int:
        self._remaining_bits -= bit_count
        return (self._value >> self._remaining_bits) & ((1 << bit_count) - 1)

    def read_unsigned(self) -> int:
        """Read an Exp-Golomb code."""
        zero_count = 0
        while not self.read_bits(1):
            zero_count += 1
        return (1 << zero_count) - 1 + self.read_bits(zero_count)

    def read_signed(self) -> int:
        code = self.read_unsigned()
        return (code + 1) // 2 if code % 2 else -(code // 2)


def _skip_scaling_list(bits: _BitReader, size: int) -> None:
    scale = 8
    for _ in range(size):
        scale = (scale + bits.read_signed()) % 256
        if not scale:
            return


def _parse_frame_number_bits(payload: bytes) -> int | None:
    """Return the width of a slice's frame_num, or None where colour planes are coded separately."""
    bits = _BitReader(payload)
    profile = bits.read_bits(8)
    bits.read_bits(16)  # constraint flags and level
    bits.read_unsigned()  # seq_parameter_set_id
    if profile not in _PROFILES_WITHOUT_CHROMA_FORMAT:
        is_444 = bits.read_unsigned() == 3
        if is_444 and bits.read_bits(1):
            return None
        bits.read_unsigned()  # luma bit depth
        bits.read_unsigned()  # chroma bit depth
        bits.read_bits(1)  # qpprime_y_zero_transform_bypass_flag
        if bits.read_bits(1):
            for list_index in range(12 if is_444 else 8):
                if bits.read_bits(1):
                    _skip_scaling_list(bits, 16 if list_index < 6 else 64)
    bit_count = bits.read_unsigned() + 4
    return bit_count if bit_count <= 16 else None


@dataclass(frozen=True)
class SliceInfo:
    is_intra: bool
    follows_loss: bool
    """Whether a reference frame before this one is missing."""


class H264Parser:
    """Takes a stream's packets in order."""

    def __init__(self, extradata: bytes | None) -> None:
        self._frame_number_bits: int | None = None
        self._reference_number: int | None = None
        self._length_bytes = 0  # 0 for start codes, as in RTSP; FLV prefixes each unit with its length
        with suppress(ValueError, IndexError):
            if extradata and extradata.startswith(_AVCC_VERSION):
                self._length_bytes = (extradata[4] & 3) + 1
                self._frame_number_bits = _parse_frame_number_bits(extradata[_AVCC_SPS_OFFSET + 1 :])
            elif extradata:
                self.parse_packet(memoryview(extradata))

    def _find_units(self, packet: memoryview) -> Iterator[int]:
        """Yield the offset of each NAL unit's header."""
        if not self._length_bytes:
            yield from (match.end() for match in _START_CODE.finditer(packet))
            return
        offset = 0
        while (unit_offset := offset + self._length_bytes) < len(packet):
            yield unit_offset
            offset = unit_offset + int.from_bytes(packet[offset:unit_offset], "big")

    def _parse_slice(self, unit_header: int, payload: bytes, frame_number_bits: int) -> SliceInfo:
        bits = _BitReader(payload)
        first_macroblock = bits.read_unsigned()
        is_intra = bits.read_unsigned() % 5 in _INTRA_SLICE_TYPES
        bits.read_unsigned()  # pic_parameter_set_id
        frame_number = bits.read_bits(frame_number_bits)
        previous_number = self._reference_number
        has_gap = (
            unit_header & 31 != _IDR_SLICE
            and previous_number is not None
            and (frame_number - previous_number) % (1 << frame_number_bits) > 1
        )
        is_reference = unit_header >> 5 != 0
        if is_reference:
            self._reference_number = frame_number
        return SliceInfo(is_intra, follows_loss=has_gap or first_macroblock > 0)

    def parse_packet(self, packet: memoryview) -> SliceInfo | None:
        """Describe the packet's first slice. Returns None if its headers cannot be read."""
        with suppress(ValueError, IndexError):
            for offset in self._find_units(packet):
                unit_type = packet[offset] & 31
                if unit_type == _SEQUENCE_PARAMETER_SET:
                    payload = bytes(packet[offset + 1 : offset + _MAX_HEADER_BYTES])
                    self._frame_number_bits = _parse_frame_number_bits(payload)
                elif unit_type in (_SLICE, _IDR_SLICE) and self._frame_number_bits:
                    payload = bytes(packet[offset + 1 : offset + _SLICE_HEADER_BYTES])
                    return self._parse_slice(packet[offset], payload, self._frame_number_bits)
        return None
