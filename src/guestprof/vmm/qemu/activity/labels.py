"""The names of QEMU's activities, and which of its functions stand for each."""

import re

GUEST_CODE = ""
# The label of whatever cannot be told for certain.
EMULATOR = "emulator"
OTHER_VCPU = "running another vCPU"

WAITING_FOR_LOCK = "waiting for QEMU's lock"
WAITING_FOR_VCPUS = "waiting for other vCPUs"
TRANSLATING = "translating"
DEVICE = "device"
INVALIDATING = "invalidating code"
TLB_FLUSH = "TLB flush"
TLB_FILL = "TLB fill"
TRAP = "interrupt or exception"
NEXT_BLOCK = "finding the next block"
MEMORY_ACCESS = "memory access"
HELPER = "helper"
BETWEEN_BLOCKS = "between blocks"

# These two count only while the thread is in a system call. A lock that is free costs no wait.
WAITS = (WAITING_FOR_LOCK, WAITING_FOR_VCPUS)

# Where one activity runs within another, the earlier in this table is the label. Each pattern is
# for a function's whole name. The sources are those of 7.2, 10.0 and 11.1.
_FUNCTIONS = {
    # system/cpus.c (7.2: softmmu/cpus.c).
    WAITING_FOR_LOCK: r"bql_lock_impl|qemu_mutex_lock_iothread_impl",
    # cpu-common.c (7.2: cpus-common.c).
    WAITING_FOR_VCPUS: r"start_exclusive|cpu_exec_start",
    # accel/tcg/translate-all.c and tcg/tcg.c.
    TRANSLATING: r"tb_gen_code|tcg_gen_code",
    # system/memory.c (7.2: softmmu/memory.c), and x86's ports in target/i386/tcg/*/misc_helper.c.
    # cpu_io_recompile, in translate-all.c, leaves a block that meets a device before its end.
    DEVICE: r"memory_region_dispatch_(read|write)|helper_(in|out)[bwl]|cpu_io_recompile",
    # accel/tcg/tb-maint.c (7.2: also translate-all.c).
    INVALIDATING: r"tb_invalidate_phys_\w+|tb_phys_invalidate|(do_)?tb_flush(__\w+)?"
    r"|page_collection_(un)?lock",
    # Each target's `tlb_fill` or `tlb_fill_align` in its TCGCPUOps, and accel/tcg/cputlb.c.
    TLB_FILL: r"(\w+_cpu_)?tlb_fill(_align)?|tlb_set_page\w*",
    # accel/tcg/cputlb.c. A fill calls some of these too, to drop the entry that it replaces.
    TLB_FLUSH: r"tlb_flush\w*",
    # Each target's `do_interrupt` in its TCGCPUOps, and target/i386/tcg/seg_helper.c.
    TRAP: r"\w+_cpu_do_interrupt|do_interrupt_(all|x86_hardirq)",
    # accel/tcg/cpu-exec.c.
    NEXT_BLOCK: r"helper_lookup_tb_ptr",
    # accel/tcg/cputlb.c (later ldst_common.c.inc): the loads and stores that miss the inline TLB.
    MEMORY_ACCESS: r"helper_(le_|be_|ret_)?(ld|st)\w+_mmu",
    # include/exec/helper-head.h: what translated code calls for an instruction that is not inline.
    HELPER: r"helper_\w+",
    # accel/tcg/cpu-exec.c.
    BETWEEN_BLOCKS: r"cpu_exec",
}
PRECEDENCE = tuple(_FUNCTIONS)
_PATTERNS = {label: re.compile(pattern) for label, pattern in _FUNCTIONS.items()}

HELPER_PREFIX = "helper_"


def activity_of(function: str) -> str | None:
    """Return the activity that one of QEMU's functions stands for, if it stands for any."""
    return next((label for label, each in _PATTERNS.items() if each.fullmatch(function)), None)
