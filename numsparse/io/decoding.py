"""From the bytes on disk to text: compression and encoding are told by content, not by name."""

import bz2
import codecs
import io
import itertools
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO, TypeAlias

CHUNK_BYTES = 1 << 18
# Browsers and servers sometimes compress a compressed file again.
_MOST_LAYERS = 3
_HEAD_BYTES = 512

_Decompressor: TypeAlias = "zlib._Decompress | bz2.BZ2Decompressor | lzma.LZMADecompressor"
_DECOMPRESSORS: dict[bytes, Callable[[], _Decompressor]] = {
    b"\x1f\x8b": lambda: zlib.decompressobj(wbits=31),
    b"BZh": bz2.BZ2Decompressor,
    b"\xfd7zXZ\0": lzma.LZMADecompressor,
}
_FOREIGN_CONTAINERS = [
    (0, b"PK\x03\x04", "a zip archive"),
    (0, b"\x28\xb5\x2f\xfd", "a Zstandard file"),
    (257, b"ustar\0", "a tar archive"),
    (257, b"ustar  \0", "a tar archive"),
]
# UTF-32 comes first because its little-endian mark starts with that of UTF-16.
_WIDE_ENCODINGS = ["utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"]


class UndecodableError(Exception):
    """The bytes give no more text. The caller knows the file and the line."""


def decoded_chunks(file: BinaryIO) -> Iterator[str]:
    """The file's text in pieces of bounded size, cut anywhere, with every line ending in LF."""
    head, chunks = _peek(iter(lambda: file.read(CHUNK_BYTES), b""))
    for _ in range(_MOST_LAYERS):
        new_decompressor = next((new for magic, new in _DECOMPRESSORS.items() if head.startswith(magic)), None)
        if new_decompressor:
            head, chunks = _peek(_decompress(chunks, new_decompressor))
    for offset, magic, container in _FOREIGN_CONTAINERS:
        if head.startswith(magic, offset):
            raise UndecodableError(f"this is {container}; unpack it first")
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(_encoding(head))("replace"), translate=True)
    yield from map(decoder.decode, chunks)
    yield decoder.decode(b"", final=True)


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= _HEAD_BYTES:
            break
    return head, itertools.chain([head], chunks)


def _encoding(head: bytes) -> str:
    for encoding in _WIDE_ENCODINGS:
        first = head[:4].decode(encoding, errors="replace")[:1]
        if first == "\ufeff" or "\t" <= first <= "~":
            return encoding
    return "utf-8"


def _decompress(chunks: Iterator[bytes], new_decompressor: Callable[[], _Decompressor]) -> Iterator[bytes]:
    # Not `bz2.open` or `lzma.open`: they drop a damaged second stream without a word.
    decompressor = new_decompressor()
    for pending in chunks:
        plain = b""
        while pending or plain:
            if decompressor.eof:
                pending = pending.lstrip(b"\0")
                if not pending:
                    break
                decompressor = new_decompressor()
            try:
                plain = decompressor.decompress(pending, CHUNK_BYTES)
            except (OSError, zlib.error, lzma.LZMAError) as error:
                raise UndecodableError(f"the compressed data is damaged at or after this line ({error})") from None
            yield plain
            pending = decompressor.unused_data if decompressor.eof else getattr(decompressor, "unconsumed_tail", b"")
    if not decompressor.eof:
        raise UndecodableError("the compressed data is cut short at or after this line")
