"""The guest whose functions each keep QEMU busy with one thing, and what a profile says of it."""

from collections import Counter, defaultdict

from support.guests import UNWIND_FLAGS, build

# The code that the guest writes for itself is in no file.
MADE_CODE = "[unknown]"
# What the host is mostly doing for each function.
PROVOKED = {
    "compute": "",
    "read_timer": "device hpet",
    "read_apic": "device apic-msi",
    "poll_serial": "device serial",
    "read_clock": "helper rdtsc",
    "touch_pages": "TLB fill",
    "switch_spaces": "TLB flush",
    "jump_indirectly": "finding the next block",
    MADE_CODE: "translating",
}


def activities_kernel():
    return build("activities.c", flags=UNWIND_FLAGS["eh-frame"])


def activities_by_function(profile, cpu=0):
    """Return for each innermost function of a vCPU how many samples have each activity."""
    found = defaultdict(Counter)
    samples = profile.samples.where((profile.samples.cpu == cpu) & (profile.samples.idle == 0))
    for stack, host in zip(samples.stack.tolist(), samples.host.tolist(), strict=True):
        leaf = profile.locations[profile.stacks[stack].locations[0]]
        found[leaf.frames[-1].function][profile.host_activities[host]] += 1
    return found


def has_each_activity(profile, least=5):
    """A condition for `until`: each function has been seen with the activity that it provokes."""
    found = activities_by_function(profile)
    return all(found[function][activity] >= least for function, activity in PROVOKED.items())
