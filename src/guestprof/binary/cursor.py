"""Reading DWARF's number formats."""


class Cursor:
    """Reads little-endian values one after another, and raises ValueError on passing `end`."""

    def __init__(self, data: bytes, at: int = 0, end: int | None = None) -> None:
        self.data = data
        self.at = at
        self.end = len(data) if end is None else min(end, len(data))

    def has_more(self) -> bool:
        return self.at < self.end

    def take(self, size: int) -> bytes:
        """Read `size` bytes."""
        if self.at < 0 or self.at + size > self.end:
            raise ValueError("a record is cut short")
        self.at += size
        return self.data[self.at - size : self.at]

    def integer(self, size: int, *, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "little", signed=signed)

    def leb128(self, *, signed: bool = False) -> int:
        """Read an integer of variable length, with seven bits in each byte."""
        value = 0
        for shift in range(0, 77, 7):
            byte = self.take(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (1 << shift + 7) if signed and byte & 0x40 else value
        raise ValueError("a number is too long")

    def block(self) -> bytes:
        """Read a LEB128 length, and return that many bytes."""
        return self.take(self.leb128())

    def string(self) -> bytes:
        """Read a string that ends in a zero, and return it without that."""
        return self.take(self.data.index(0, self.at) - self.at + 1)[:-1]
