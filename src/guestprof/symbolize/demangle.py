"""C++ and Rust names, as their source spells them."""

import re
from functools import lru_cache

import pycxxfilt

# What compilers append to a function's copies and parts. They all count as the function.
_CLONE = re.compile(
    r"(?<=.)(?:\.(?:llvm|isra|constprop|part|cold|lto_priv|localalias|specialized|__uniq)(?:\.\w+)*)+$"
)
_RUST_LEGACY = re.compile(r"_ZN(.+)17h[0-9a-f]{16}E")
_RUST_ESCAPE = re.compile(r"\$(\w+)\$")
_RUST_ESCAPES = {
    "SP": "@",
    "BP": "*",
    "RF": "&",
    "LT": "<",
    "GT": ">",
    "LP": "(",
    "RP": ")",
    "C": ",",
}


def is_mangled(name: str) -> bool:
    """Return whether a symbol is mangled in the Itanium C++ scheme or in one of Rust's."""
    return name.startswith(("_Z", "_R"))


def is_rust_instance(name: str) -> bool:
    """Return whether a symbol is in Rust's first scheme, which has a hash for type arguments."""
    return _RUST_LEGACY.match(name) is not None and ".cold" not in name


@lru_cache(maxsize=1 << 16)
def demangle(name: str) -> str:
    """Return a symbol as its source spells it, without the suffix of a compiler's copy."""
    name = _CLONE.sub("", name)
    if not is_mangled(name):
        return name
    try:
        plain = pycxxfilt.demangle(name) or name
    except ValueError:
        return name
    # Rust's first scheme is valid C++ mangling, with escapes in its parts and a hash as the last.
    if _RUST_LEGACY.fullmatch(name) and plain != name:
        parts = (
            part.removeprefix("_") if part.startswith("_$") else part
            for part in plain.split("::")[:-1]
        )
        return _RUST_ESCAPE.sub(_unescape, "::".join(parts).replace("..", "::"))
    return plain


def _unescape(escape: re.Match[str]) -> str:
    """Return the character for a Rust escape such as `$LT$` or `$u20$`, or else the escape."""
    if re.fullmatch(r"u[0-9a-f]{2,4}", escape[1]) and not 0xD800 <= int(escape[1][1:], 16) < 0xE000:
        return chr(int(escape[1][1:], 16))
    return _RUST_ESCAPES.get(escape[1], escape[0])
