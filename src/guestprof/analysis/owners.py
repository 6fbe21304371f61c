"""Weight by whose work it is."""

from collections import Counter
from typing import Literal, NamedTuple

import numpy as np

from guestprof.profile.model import KERNEL, UNKNOWN, Profile


class OwnerWeight(NamedTuple):
    """A program or a thread."""

    name: str
    total: int
    # None if the profile does not tell kernel from user mode.
    in_kernel: int | None


def owner_weights(
    profile: Profile, with_idle: bool, kind: Literal["program", "thread"]
) -> list[OwnerWeight]:
    """Kernel time that nobody is known to have asked for is the kernel's own."""
    samples = profile.samples
    weight = samples.weight if with_idle else samples.weight * (samples.idle == 0)
    sums = np.zeros((len(profile.contexts), 2), weight.dtype)
    np.add.at(sums, (samples.context, (samples.privilege != 0).astype(int)), weight)
    has_modes = "privilege" not in profile.lacks
    total, in_kernel = Counter[str](), Counter[str]()
    for context, (kernel, user) in zip(profile.contexts, sums.tolist(), strict=True):
        name = getattr(context, kind)
        total[name or UNKNOWN] += user
        name = name or (KERNEL if has_modes else UNKNOWN)
        total[name] += kernel
        in_kernel[name] += kernel
    rows = [
        OwnerWeight(n, each, in_kernel[n] if has_modes else None) for n, each in (+total).items()
    ]
    return sorted(rows, key=lambda row: (-row.total, row.name))
