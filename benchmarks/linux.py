"""Measures what `inside` and `direct` cost Debian's kernel at 1,000 Hz with stacks.

One vCPU starts `cat /proc/meminfo` over and over, and its speed is the kernel's own count of the
pages that it frees, in alternating windows. Run it with `./dev bench linux` on a quiet host.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from sampling import Method, Ours, busy_cores
from support.linux import READY, debian_kernel
from support.qemu import Guest

from guestprof.binary.image import Image
from guestprof.guest.address import Address
from guestprof.guest.target import Target
from guestprof.guest_os.variables import GuestVariables
from guestprof.locate.given import GivenFile
from guestprof.vmm.opening import open_guest

RATE, WINDOW_S, WARM_UP_S = 1000, 0.05, 8


def busiest_counter(guest, vmlinux):
    """Return a function that reads the fastest-growing of the kernel's memory event counters.

    It reads from QEMU's process, which the guest does not notice.
    """
    with closing(open_guest(Target(Address(str(guest.qmp))))) as machine:
        kernel = GuestVariables(machine, [GivenFile(Image(vmlinux))])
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


def keep_a_core_busy(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def work_in_bursts(seconds):
    """Work and sleep in turn, waking a core about 1,000 times a second, as sampling does."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        keep_a_core_busy(0.0005)
        time.sleep(0.0004)


# What the host's other core can do to a guest without touching QEMU at all.
CONTROLS = {"a busy loop": keep_a_core_busy, "a loop that works in bursts": work_in_bursts}


def speeds_kept(progress, works, windows):
    """Return, as text, the guest's speed beside each work against its speed when nothing runs.

    The works take turns, so that the host treats them alike.
    """

    def speed(work):
        start, before = time.monotonic(), progress()
        work(WINDOW_S)
        return (progress() - before) / (time.monotonic() - start)

    def summary(pairs):
        disturbed, quiet = map(statistics.mean, zip(*pairs, strict=True))
        error = 1.96 * statistics.stdev(a - b for a, b in pairs) / windows**0.5 / quiet
        return f"{disturbed / quiet:.1%} ± {100 * error:.1f}"

    rounds = [[(speed(work), speed(time.sleep)) for work in works] for _ in range(windows)]
    return list(map(summary, zip(*rounds, strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=600)
    parser.add_argument("--busy", action="store_true", help="leave guestprof no free core")
    arguments, linux = parser.parse_args(), debian_kernel()
    with (
        Guest(*linux.arguments("forks"), "-smp", 1, ready=READY, inside=True) as guest,
        tempfile.TemporaryDirectory() as folder,
        busy_cores(arguments.busy),
    ):
        progress = busiest_counter(guest, linux.vmlinux)
        # The cost of `direct` is plain from fewer windows.
        for engine, windows in ("inside", arguments.windows), ("direct", arguments.windows // 3):
            method = Method(engine, RATE, True)
            with closing(Ours(guest, linux.vmlinux, method, Path(folder))) as sampler:
                sampler.sample_for(WARM_UP_S)  # Until it has met the code that runs.
                controls = CONTROLS if engine == "inside" and not arguments.busy else {}
                works = [sampler.sample_for, *controls.values()]
                kept, *kept_by_controls = speeds_kept(progress, works, windows)
                profile = sampler.profile()
            about = profile.recording
            print(
                f"{engine}: speed kept {kept} at {about.achieved_rate:,.0f} Hz; "
                f"held for {1e6 * about.held / profile.total:.0f} µs a sample; "
                f"the vCPU waited for its core {about.queued / about.duration:.1%} of the time; "
                f"{profile.whole_share():.1%} whole stacks.",
                flush=True,
            )
            for name, kept in zip(controls, kept_by_controls, strict=True):
                print(f"Beside {name}, unsampled: speed kept {kept}.", flush=True)


if __name__ == "__main__":
    main()
