"""Measures what `direct` costs Debian's kernel at 1,000 Hz with stacks, in alternating windows.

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

from guestprof.binary.image import Image
from guestprof.capture.clock import Clock
from guestprof.guest.address import Address
from guestprof.guest.target import Target
from guestprof.guest_os.variables import GuestVariables
from guestprof.host.ptrace import TracedThread
from guestprof.host.scheduling import CoreChooser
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


def bare_holds(guest):
    """Return a function that stops and releases the vCPU's thread at RATE, and reads nothing.

    That is the least that any way of taking stacks must cost.
    """
    vcpu = guest.monitor.execute("query-cpus-fast")[0]["thread-id"]

    def work(seconds):
        end = time.monotonic() + seconds
        with (
            closing(TracedThread(guest.pid, vcpu)) as thread,
            closing(CoreChooser(guest.pid, [vcpu])) as cores,
        ):
            thread.has_own_core = bool(cores.step_aside())
            (clock := Clock(RATE)).restart(time.monotonic_ns())
            while time.monotonic() < end:
                time.sleep(max(clock.due - time.monotonic_ns(), 0) / 1e9)
                clock.tick(time.monotonic_ns())
                thread.hold()
                thread.release()

    return work


def keep_a_core_busy(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def speed_kept(progress, work, windows):
    """Return, as text, the guest's speed while `work` runs against its speed when nothing does."""

    def speed(work):
        start, before = time.monotonic(), progress()
        work(WINDOW_S)
        return (progress() - before) / (time.monotonic() - start)

    pairs = [(speed(work), speed(time.sleep)) for _ in range(windows)]
    disturbed, quiet = map(statistics.mean, zip(*pairs, strict=True))
    error = 1.96 * statistics.stdev(a - b for a, b in pairs) / windows**0.5 / quiet
    return f"{disturbed / quiet:.1%} ± {100 * error:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=600)
    windows, linux = parser.parse_args().windows, debian_kernel()
    with (
        Guest(*linux.arguments("forks"), "-smp", 1, ready=READY) as guest,
        tempfile.TemporaryDirectory() as folder,
    ):
        progress = busiest_counter(guest, linux.vmlinux)
        method = Method("direct", RATE, True)
        with closing(Ours(guest, linux.vmlinux, method, Path(folder))) as sampler:
            sampler.sample_for(WARM_UP_S)  # Until it has met the code that runs.
            kept = speed_kept(progress, sampler.sample_for, windows)
            profile = sampler.profile()
        about = profile.recording
        print(
            f"Speed kept: {kept} at {about.achieved_rate:,.0f} Hz; "
            f"held for at most {1e6 * about.held / profile.total:.0f} µs a sample; "
            f"{profile.whole_share():.1%} whole stacks."
        )
        print("With bare holds:", speed_kept(progress, bare_holds(guest), windows))
        print("Beside a busy core:", speed_kept(progress, keep_a_core_busy, windows))


if __name__ == "__main__":
    main()
