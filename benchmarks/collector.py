"""Measures the CPU time that a sample costs from the sampler's channel to the recording's file.

Snapshots are taken once from a live guest, with a copy of its memory. They are then sent through a
real channel to a new collector, so the figures include every cold path and hardly depend on what
else the host is doing. Run it with `./dev bench collector`.
"""

import argparse
import mmap
import pickle
import socket
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from support.linux import READY, debian_kernel
from support.phases import phases_kernel
from support.qemu import Guest

from guestprof.arch import cpu_named
from guestprof.binary.image import Image
from guestprof.capture.channel import Channel
from guestprof.capture.messages import FlatBatch
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.sampler import SamplingRequest
from guestprof.capture.sampler_process import SamplerProcess
from guestprof.capture.source import Batch, SamplingTotals
from guestprof.files import GivenPath
from guestprof.guest.address import Address
from guestprof.guest.memory import GuestMemory, Region
from guestprof.guest.target import Target
from guestprof.locate.catalog import Catalog
from guestprof.locate.given import GivenFile
from guestprof.profile.memory_sink import MemoryRecording
from guestprof.profile.model import Circumstances
from guestprof.profile.writer import RecordingWriter
from guestprof.record.collector import Collector
from guestprof.record.feedback import PolicyFeedback
from guestprof.record.observer import Observer
from guestprof.record.recorder import NamingFiles, Recorder

RAM_MB = 256
SAMPLES_PER_BATCH, SAMPLES_PER_FLUSH = 40, 1000
# The figures are for the samples up to each of these counts, from the one before.
STAGES = (2000, 10_000)


class KeepingSource(SamplerProcess):
    """A sampler that also keeps every snapshot."""

    def __init__(self, request):
        super().__init__(request)
        self.snapshots = []

    def receive(self, timeout):
        event = super().receive(timeout)
        if isinstance(event, Batch):
            self.snapshots += event.snapshots
        return event


class CopiedGuest:
    """A guest that is only a copy of its RAM. It counts its reads, which are slow when live."""

    cpu, reading = cpu_named("x86_64"), nullcontext

    def __init__(self, path):
        with open(path, "rb") as file:
            ram = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        regions = [Region(0, len(ram))]
        self._memory = GuestMemory(self.cpu, regions, lambda at, size: ram[at : at + size], False)
        self.reads = 0

    def read(self, space, address, size):
        self.reads += 1
        return self._memory.read(space, address, size)


def files_of(name):
    """Return the files that name a guest's code."""
    if name == "self-timing":
        return [phases_kernel()]
    linux = debian_kernel()
    return [linux.vmlinux, linux.initramfs.parent / "root/bin/busybox"]


def start(name):
    if name == "self-timing":
        return Guest("-kernel", phases_kernel(), "-m", RAM_MB, inside=True)
    arguments = debian_kernel().arguments("busy")
    return Guest(*arguments, "-smp", 1, "-m", RAM_MB, ready=READY, inside=True)


def capture(name, engine, samples, folder):
    """Record a live guest, and leave its snapshots and its RAM in a folder."""
    source = KeepingSource(SamplingRequest(engine=engine, rate=1000))
    files = NamingFiles(elves=list(map(GivenPath, files_of(name))))
    with (
        start(name) as guest,
        closing(Recorder(source, MemoryRecording(), files, Observer())) as recorder,
    ):
        recorder.attach(Target(qmp=Address(str(guest.qmp))))
        while not (recorder.attached or recorder.ended):
            recorder.pump()
        recorder.start()
        while recorder.count < samples:
            assert not recorder.ended, recorder.ended
            recorder.pump()
        recorder.let_go()
        guest.monitor.execute("stop")
        guest.monitor.execute("pmemsave", val=0, size=RAM_MB << 20, filename=str(folder / "ram"))
    (folder / "snapshots").write_bytes(pickle.dumps(source.snapshots[:samples]))


@contextmanager
def channels():
    """Give the sampler's end and the recorder's end of a channel."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
        yield Channel(theirs), Channel(ours)


def replay(name, folder, output):
    """Return (first sample, last sample, seconds by part, reads of memory) for each stage."""
    snapshots = pickle.loads((folder / "snapshots").read_bytes())
    guest = CopiedGuest(folder / "ram")
    images = [Image(path, needs_symbols=False) for path in files_of(name)]
    catalog = Catalog(images, None, guest.cpu.elf_machines)
    feedback = PolicyFeedback(CapturePolicy(), lambda _: None)
    stages, first, clock = [], 0, time.process_time
    with closing(RecordingWriter(output)) as writer, channels() as (sampler, recorder):
        files = [GivenFile(image) for image in images]
        collector = Collector(guest, files, catalog, feedback, writer, lambda _: None)
        for image in images:
            collector.locations.namer(image).prepare(lambda: None)
        for last in [*(each for each in STAGES if each < len(snapshots)), len(snapshots)]:
            spent, guest.reads = Counter(), 0
            for at in range(first, last, SAMPLES_PER_BATCH):
                sent = Batch(snapshots[at : at + SAMPLES_PER_BATCH], SamplingTotals())
                began = clock()
                sampler.send(FlatBatch.of(sent))
                batch = recorder.receive().restored()
                arrived = clock()
                collector.add(batch.snapshots)
                if (at + SAMPLES_PER_BATCH) % SAMPLES_PER_FLUSH == 0:
                    writer.flush(Circumstances())
                    collector.notices()
                spent.update(channel=arrived - began, collector=clock() - arrived)
            stages.append((first, last, spent, guest.reads))
            first = last
    return stages


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--guest", choices=("self-timing", "linux"), action="append")
    parser.add_argument("--engine", default="auto", help="the engine that takes the snapshots")
    parser.add_argument("--samples", type=int, default=30_000)
    parser.add_argument("--keep", type=Path, help="a folder to keep snapshots in for the next run")
    arguments = parser.parse_args()
    print("| Guest | Samples | Channel, µs | Collector and file, µs | Both | Reads of memory |")
    print("|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.guest or ("self-timing", "linux"):
            folder = (arguments.keep or Path(scratch)).absolute() / f"{name}-{arguments.engine}"
            if not (folder / "snapshots").exists():
                folder.mkdir(parents=True, exist_ok=True)
                capture(name, arguments.engine, arguments.samples, folder)
            for first, last, spent, reads in replay(name, folder, folder / "recording"):
                seconds = spent["channel"], spent["collector"], spent.total()
                figures = " | ".join(f"{1e6 * each / (last - first):,.0f}" for each in seconds)
                print(f"| {name} | {first + 1:,} to {last:,} | {figures} | {reads:,} |", flush=True)


if __name__ == "__main__":
    main()
