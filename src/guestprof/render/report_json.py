"""`report --json`. Scripts rely on these keys: add to them, and never change one."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from guestprof.profile.model import Profile
from guestprof.profile.views import FunctionWeight
from guestprof.render.summary import notes


def report_json(profile: Profile, rows: Sequence[FunctionWeight]) -> str:
    about = profile.recording
    report = {
        "unit": profile.unit,
        "total": profile.total,
        "idle": profile.idle,
        "functions": [
            {"name": row.name, "self": row.own, "total": row.total, "file": row.file}
            for row in rows
        ],
        "recording": {
            **asdict(about),
            "achieved_rate": about.achieved_rate,
            "whole_stacks": profile.whole_share(),
            "notes": notes(profile),
            "files": [{**each._asdict(), "bias": hex(each.bias)} for each in profile.mappings],
        },
    }
    return json.dumps(report, indent=2)
