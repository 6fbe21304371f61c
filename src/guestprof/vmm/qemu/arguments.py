"""What a QEMU command line says about its sockets and the files that it boots from."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from guestprof.guest.address import Address, tcp_address

# What QEMU uses a socket for, as messages call it.
Role = Literal["QMP socket", "gdb stub", "human monitor", "serial port"]

_ROLE_OF_FLAG: dict[str, Role] = {
    "qmp": "QMP socket",
    "qmp-pretty": "QMP socket",
    "gdb": "gdb stub",
    "monitor": "human monitor",
    "serial": "serial port",
}

_IMAGE_FLAGS = (
    "bios",
    "pflash",
    "cdrom",
    "hda",
    "hdb",
    "hdc",
    "hdd",
    "fda",
    "fdb",
    "sd",
    "mtdblock",
)
# The options of -drive, -blockdev, -machine and the loader devices that name a file.
_FILE_OPTIONS = {
    "drive": ("file", "file.filename"),
    "blockdev": ("filename", "file.filename"),
    "device": ("file", "kernel", "initrd"),
    **dict.fromkeys(("machine", "M"), ("kernel", "initrd", "firmware")),
}


def is_qemu(program: str) -> bool:
    """Return whether a program's name or path is that of a QEMU system emulator."""
    name = os.path.basename(program)
    return name.startswith("qemu-system-") or name in ("qemu-kvm", "kvm")


def may_write_to_stdout(argv: Sequence[str]) -> bool:
    """Return whether anything of the guest's could appear on QEMU's standard output."""
    signs = ("stdio", "-nographic", "/dev/", "/proc/", "-semihosting", "-readconfig")
    return any(sign in word for word in argv[1:] for sign in signs)


@dataclass
class QemuArguments:
    """The sockets on which a QEMU listens, and the files that it boots from."""

    listeners: list[tuple[Role, Address]] = field(default_factory=list)
    kernel: Path | None = None
    # The other files that it loads into memory or offers as disks.
    images: list[Path] = field(default_factory=list)

    @property
    def boot_files(self) -> tuple[Path, ...]:
        """The kernel and the other images, but for those that do not exist."""
        paths = dict.fromkeys(filter(None, [self.kernel, *self.images]))
        return tuple(filter(os.path.exists, paths))

    def addresses(self, role: Role) -> list[Address]:
        """Return the addresses of the sockets that have a role, in the command line's order."""
        return [address for has, address in self.listeners if has == role]


def read_arguments(argv: Sequence[str], directory: Path) -> QemuArguments:
    """Parse a QEMU command line. Paths are resolved from `directory`, where QEMU started."""
    result = QemuArguments()
    devices: dict[str, Address | None] = {}
    uses: list[tuple[Role, str]] = []
    for flag, value in _flags(argv, directory):
        options = _options(value)
        result.images += (directory / name for name in _image_names(flag, value) if name)
        if flag == "kernel":
            result.kernel = directory / value
        elif flag == "s":
            # Source (7.2, 10.0, 11.1): DEFAULT_GDBSTUB_PORT, used by qemu_init in system/vl.c.
            uses.append(("gdb stub", "tcp::1234"))
        elif flag == "chardev":
            devices[f"chardev:{options.get('id')}"] = _chardev_listener(options, directory)
        elif flag == "mon":
            role: Role = "QMP socket" if options.get("mode") == "control" else "human monitor"
            uses.append((role, f"chardev:{options.get('chardev') or next(iter(options))}"))
        elif flag == "object" and (use := _monitor_object(value)):
            uses.append(use)
        elif flag in _ROLE_OF_FLAG:
            uses.append((_ROLE_OF_FLAG[flag], value))
    for role, device in uses:
        # QEMU makes a stub's TCP socket a listener without being told.
        # Source (7.2, 10.0, 11.1): gdbserver_start in gdbstub/system.c.
        if role == "gdb stub" and device.startswith("tcp:"):
            device += ",server=on"
        if address := devices.get(device) or device_listener(device, directory):
            result.listeners.append((role, address))
    return result


def _monitor_object(value: str) -> tuple[Role, str] | None:
    """Return the role and the device of an -object that is a monitor, or None for any other.

    Source (11.1): MonitorProperties in qapi/qom.json. These objects replace -mon.
    """
    options = _options(value)
    if value.startswith("{"):
        options = dict(re.findall(r'"([\w-]+)"\s*:\s*"(.*?)"', value))
    roles: dict[str, Role] = {"monitor-qmp": "QMP socket", "monitor-hmp": "human monitor"}
    role = roles.get(options.get("qom-type") or next(iter(options), ""))
    return (role, f"chardev:{options.get('chardev')}") if role else None


def _image_names(flag: str, value: str) -> list[str]:
    """Return the names in a flag's value that may be those of files to boot from."""
    if flag in _IMAGE_FLAGS:
        names = [value]
    elif flag == "initrd":
        # For Multiboot it is a list of modules, each with its arguments after a space.
        # Source (7.2, 10.0, 11.1): load_multiboot in hw/i386/multiboot.c.
        names = [value, *(each.partition(" ")[0] for each in _split(value))]
    else:
        names = [_options(value).get(key, "") for key in _FILE_OPTIONS.get(flag, ())]
    return [re.sub(r"^fat:(?:(?:floppy|rw|12|16|32):)*", "", name) for name in names]


def device_listener(device: str, directory: Path) -> Address | None:
    """Return where a device such as `unix:PATH,server=on` listens, or None if it does not."""
    kind, _, rest = device.partition(":")
    first, *others = _split(rest)
    options = dict(option.partition("=")[::2] for option in others)
    if kind == "unix":
        options["path"] = first.removeprefix("path=")
    elif kind == "tcp":
        options["host"], _, options["port"] = first.rpartition(":")
    return _chardev_listener(options, directory)


def _chardev_listener(options: dict[str, str], directory: Path) -> Address | None:
    if options.get("server") not in ("", "on", "true", "yes"):
        return None
    if "path" in options:
        return Address(str(directory / options["path"]))
    if options.get("port", "").isdecimal():
        return tcp_address(options.get("host", ""), int(options["port"]))
    return None


def _split(text: str) -> list[str]:
    """Split a flag's value at its commas. A doubled comma stands for a literal one.

    Source (7.2, 10.0, 11.1): get_opt_value in util/qemu-option.c.
    """
    return [part.replace("\0", ",") for part in text.replace(",,", "\0").split(",")]


def _options(text: str) -> dict[str, str]:
    return dict(option.partition("=")[::2] for option in _split(text))


def _flags(argv: Sequence[str], directory: Path) -> Iterator[tuple[str, str]]:
    """Yield each flag with the word after it, and the sections of -readconfig files likewise."""
    for word, following in zip(argv[1:], [*argv[2:], ""], strict=False):
        if word.startswith("-"):
            yield word.lstrip("-"), following
        if word in ("-readconfig", "--readconfig"):
            with suppress(OSError):
                yield from _config_sections((directory / following).read_text(errors="replace"))


def _config_sections(text: str) -> Iterator[tuple[str, str]]:
    """Yield the `chardev` and `mon` sections of a -readconfig file, each as a flag and its value.

    Source (7.2, 10.0, 11.1): qemu_config_foreach in util/qemu-config.c.
    """
    for kind, name, body in re.findall(r'^\s*\[(chardev|mon)(?: "(.*)")?\]([^\[]*)', text, re.M):
        settings = [("id", name), *re.findall(r'^\s*([\w-]+)\s*=\s*"(.*)"', body, re.M)]
        yield kind, ",".join(f"{key}={value.replace(',', ',,')}" for key, value in settings)
