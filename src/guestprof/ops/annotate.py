"""The operation `annotate`: a function's samples beside its source lines and instructions."""

from dataclasses import dataclass, field

from guestprof.analysis.annotation import Annotation, AnnotationTarget, make_annotation
from guestprof.notices import Notify
from guestprof.ops.profiles import ProfileOptions, ProfileSource, open_profile, require_samples
from guestprof.profile.model import Profile

__all__ = ["AnnotateOptions", "Annotation", "AnnotationTarget", "annotate", "annotate_profile"]


@dataclass(frozen=True, kw_only=True)
class AnnotateOptions:
    """Which profile to open, how to read it, and what to annotate in it."""

    source: ProfileSource
    reading: ProfileOptions = field(default_factory=ProfileOptions)
    target: AnnotationTarget


def annotate(options: AnnotateOptions, notify: Notify) -> Annotation:
    """Open a profile and annotate one of its functions."""
    profile = open_profile(options.source, options.reading, notify)
    return annotate_profile(profile, options.target, notify, with_idle=options.reading.filters.idle)


def annotate_profile(
    profile: Profile, target: AnnotationTarget, notify: Notify, *, with_idle: bool = False
) -> Annotation:
    """Annotate one function of a profile that is open already."""
    require_samples(profile, with_idle=with_idle)
    return make_annotation(profile, with_idle, target, notify)
