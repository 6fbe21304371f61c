"""What `direct` costs Debian's kernel at 1,000 Hz with stacks, in alternating windows.

One vCPU starts `cat /proc/meminfo` over and over, and its speed is the kernel's own count of the
pages that it frees. Run it with `./dev bench linux` while nothing else runs.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from sampling import Method, Ours
from support.linux import READY, debian_kernel
from support.qemu import Guest

from guestprof.counters.variables import open_variables
from guestprof.qemu.address import Address
from guestprof.qemu.vm import Target

WINDOW_S, WARM_UP_S = 0.05, 8


def busiest_counter(guest, vmlinux):
    """It is read from QEMU's process, which the guest does not notice."""
    with open_variables(Target(Address(str(guest.qmp))), [(vmlinux, None)]) as kernel:
        offset = int.from_bytes(kernel.read(kernel.find("__per_cpu_offset"), 0, 8), "little")
        start = offset + kernel.find("vm_event_states").symbol.address
    physical = guest.monitor.human(f"gva2gpa {start:#x}").split()[-1]
    place = int(guest.monitor.human(f"gpa2hva {physical}").split()[-1], 16)

    def events():
        with open(f"/proc/{guest.pid}/mem", "rb", buffering=0) as memory:
            memory.seek(place)
            return memoryview(memory.read(256)).cast("Q")

    before, _, after = events(), time.sleep(0.5), events()
    index = max(range(len(before)), key=lambda at: after[at] - before[at])
    return lambda: events()[index]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=600)
    windows, linux = parser.parse_args().windows, debian_kernel()
    with (
        Guest(*linux.arguments("forks"), "-smp", 1, ready=READY) as guest,
        tempfile.TemporaryDirectory() as folder,
    ):
        progress = busiest_counter(guest, linux.vmlinux)

        def speed(work):
            start, before = time.monotonic(), progress()
            work(WINDOW_S)
            return (progress() - before) / (time.monotonic() - start)

        method = Method("direct", 1000, True)
        with closing(Ours(guest, linux.vmlinux, method, Path(folder))) as sampler:
            sampler.sample_for(WARM_UP_S)  # Until it has met the code that runs.
            pairs = [(speed(sampler.sample_for), speed(time.sleep)) for _ in range(windows)]
            profile = sampler.profile()
    sampled, quiet = map(statistics.mean, zip(*pairs, strict=True))
    error = 1.96 * statistics.stdev(a - b for a, b in pairs) / windows**0.5 / quiet
    about = profile.recording
    print(
        f"Speed kept: {sampled / quiet:.1%} ± {100 * error:.1f} at {about.achieved_rate:,.0f} Hz; "
        f"held for at most {1e6 * about.held / profile.total:.0f} µs a sample; "
        f"{profile.whole_share():.1%} whole stacks."
    )


if __name__ == "__main__":
    main()
