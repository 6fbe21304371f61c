"""The list of a QEMU's vCPUs, which changes when one is plugged in or taken out."""

import re


def parse_vcpus(info_cpus: str) -> tuple[list[int], list[int]]:
    """Return QEMU's number and the host's thread id for each vCPU, from the output of `info cpus`.

    They are in the order in which they were made, and the numbers may have gaps.
    Source (7.2, 10.0, 11.1): hmp_info_cpus in hw/core/machine-hmp-cmds.c.
    """
    found = re.findall(r"CPU #(\d+):.*?thread_id=(\d+)", info_cpus)
    return [int(number) for number, _ in found], [int(thread) for _, thread in found]
