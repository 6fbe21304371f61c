"""What a user is told when a file does not describe the guest."""

from guestprof.notices import NO_KERNEL_FILE, Notice

NO_FILE = Notice(
    NO_KERNEL_FILE, "The kernel's functions have no names.", "Give its ELF file with --elf."
)
REBUILD = "Give the file that this guest was built from."
SURE_OF_BIAS = "Give the whole ELF file, or if you are sure, add @BIAS."
