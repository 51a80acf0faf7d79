"""Framing and encoding on the pipe between the judge and a worker.

The judge sends pickles. A worker replies in JSON with numeric arrays, validated against a type by the judge.
"""

import math
import struct
from typing import IO, Any, Literal, TypeVar

import msgspec
import numpy as np

from grader.core.text import truncate_text

MAX_REPLY_BYTES = 64 * 2**20
MAX_ARRAY_BYTES = 256 * 2**20
FRAME_HEADER = struct.Struct("<Q")

T = TypeVar("T")


class ProtocolError(Exception):
    """A worker's message violates the protocol."""


class _EncodedArray(msgspec.Struct):
    dtype: Literal["bool", "uint8", "int16", "int32", "int64", "float16", "float32", "float64"]
    shape: list[int]
    data: bytes
    positions: bytes | None = None  # of the non-zero entries, where only those are sent


def encode(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=_encode_numpy)


def decode(content: bytes | msgspec.Raw, value_type: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=value_type, dec_hook=_decode_array)
    except (msgspec.MsgspecError, RecursionError, ValueError, IndexError) as error:
        raise ProtocolError(truncate_text(str(error), 200)) from error


def send_frame(pipe: IO[bytes], content: bytes) -> None:
    pipe.write(FRAME_HEADER.pack(len(content)))
    pipe.write(content)
    pipe.flush()


def receive_frame(pipe: IO[bytes], max_bytes: float = math.inf) -> bytes:
    (size,) = FRAME_HEADER.unpack(_read_exactly(pipe, FRAME_HEADER.size))
    if size > max_bytes:
        raise ProtocolError(f"the reply has {size:,} bytes, and the limit is {max_bytes:,}")
    return _read_exactly(pipe, size)


def _read_exactly(pipe: IO[bytes], size: int) -> bytes:
    content = pipe.read(size)
    if len(content) < size:
        raise EOFError
    return content


def _encode_numpy(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise TypeError(f"cannot encode a value of type {type(value).__name__}")
    dtype: Any = value.dtype.name
    if value.size > 10**5:
        positions = np.flatnonzero(value != 0)
        if len(positions) < value.size // 4:
            entries = value.ravel()[positions]
            return _EncodedArray(
                dtype, list(value.shape), entries.tobytes(), positions.astype(np.int32).tobytes()
            )
    return _EncodedArray(dtype, list(value.shape), value.tobytes())


def _decode_array(_array_type: type, value: object) -> np.ndarray:
    encoded = msgspec.convert(value, _EncodedArray)
    entries = np.frombuffer(encoded.data, encoded.dtype)
    if encoded.positions is None:
        return entries.reshape(encoded.shape)
    if len(encoded.shape) > 8 or math.prod(encoded.shape) * entries.itemsize > MAX_ARRAY_BYTES:
        raise ValueError(f"an array has over 8 dimensions or over {MAX_ARRAY_BYTES:,} bytes")
    array = np.zeros(encoded.shape, encoded.dtype)
    array.ravel()[np.frombuffer(encoded.positions, np.int32)] = entries
    return array
