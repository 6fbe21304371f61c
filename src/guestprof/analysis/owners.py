"""Weight by whose work it is: by program or by thread."""

from collections import Counter
from typing import Literal, NamedTuple

import numpy as np

from guestprof.profile.model import KERNEL, UNKNOWN, Profile

# The fields of `Context`.
OwnerKind = Literal["program", "thread"]


class OwnerWeight(NamedTuple):
    """The weight of a program or a thread, including the kernel's work for it."""

    name: str
    total: int
    # The kernel's part of the total. None if the profile does not tell kernel from user mode.
    in_kernel: int | None


def owner_weights(profile: Profile, with_idle: bool, kind: OwnerKind) -> list[OwnerWeight]:
    """Return the weight of each program or thread, heaviest first.

    Kernel time that nobody is known to have asked for goes to `[kernel]`, and user time without
    an owner to `[unknown]`.
    """
    samples = profile.samples
    weight = samples.weight if with_idle else samples.weight * (samples.idle == 0)
    # For each context, its weight in kernel mode and in user mode.
    sums = np.zeros((len(profile.contexts), 2), weight.dtype)
    np.add.at(sums, (samples.context, (samples.privilege != 0).astype(int)), weight)
    has_modes = "privilege" not in profile.lacks
    totals, in_kernel = Counter[str](), Counter[str]()
    for context, (kernel, user) in zip(profile.contexts, sums.tolist(), strict=True):
        owner = getattr(context, kind)
        totals[owner or UNKNOWN] += user
        kernel_owner = owner or (KERNEL if has_modes else UNKNOWN)
        totals[kernel_owner] += kernel
        in_kernel[kernel_owner] += kernel
    rows = [
        OwnerWeight(name, total, in_kernel[name] if has_modes else None)
        for name, total in totals.items()
        if total > 0
    ]
    return sorted(rows, key=lambda row: (-row.total, row.name))
