"""Choosing the files that a guest's kernel may be from: given, booted from, or lying nearby."""

from collections.abc import Sequence
from pathlib import Path

from guestprof.arch.descriptor import Cpu
from guestprof.locate.boot import open_boot_files
from guestprof.locate.given import GivenFile, check_machines, close_given, joined_with
from guestprof.locate.nearby import NearbyFiles
from guestprof.notices import Notice, info


class KernelFiles:
    """Adds to the given files those that the guest's command line leads to.

    `boot_files` are the images and disks that the guest was started with, and `folder` is where
    that was done. `close` closes the given files too.
    """

    def __init__(
        self,
        given: Sequence[GivenFile],
        cpu: Cpu,
        boot_files: Sequence[Path] = (),
        folder: Path | None = None,
    ) -> None:
        check_machines(given, cpu)
        for path in filter(Path.is_file, boot_files):
            given = [joined_with(path, each) for each in given]
        # The files that the guest was booted from, and warnings about those that are of no use.
        self.booted, self.notices = open_boot_files(boot_files, given, cpu.elf_machines)
        self.files = [*given, *map(GivenFile, self.booted)]
        self._boot_files = boot_files
        folders = [each if each.is_dir() else each.parent for each in boot_files]
        # An image is often a link into the build folder.
        folders += [each.resolve().parent for each in boot_files if each.is_symlink()]
        self.nearby = NearbyFiles(
            [*folders, folder] if folder and boot_files else folders,
            cpu.elf_machines,
            known=[image for image, _ in self.files],
            given=[image for image, _ in given],
        )

    def hint(self) -> Notice | None:
        """Return what to tell the user at the start, if no file with names is at hand."""
        if any(image.symbols for image, _ in self.files) or not self._boot_files:
            return None
        name = self._boot_files[0].name
        text = f"{name} has no symbols, and no ELF file with any was given"
        if count := self.nearby.prepare():
            text += f". The guest's code will be looked for in {count:,} ELF file(s) nearby."
            return info("kernel-file-sought", text, "If it is in none, give its file with --elf.")
        text += " or found nearby, so functions will have no names."
        return info("kernel-file-sought", text, "Give the kernel's ELF file with --elf.")

    def close(self) -> None:
        self.nearby.close()
        close_given(self.files)
