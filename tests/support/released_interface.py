"""Describes the verbs, flags and Python names, and finds what a later release took from them.

A description is plain JSON. Each `*_breaks` function takes a saved description and a present one,
and returns a sentence for each change that could break a user's script. Additions break nothing.
"""

import inspect
import os

import click

from guestprof import api, spans
from support.released import DATA

# The public fields of docs/python.md. A dot leads into a field, or into a list's first element.
PUBLIC_FIELDS = {
    "Profile": """
        unit total idle seconds_per_weight
        recording.engine recording.rate recording.stacks recording.cpu recording.vcpus
        recording.accelerator recording.qemu_version recording.started recording.duration
        recording.paused recording.held recording.ticks recording.late recording.missed
        recording.failed recording.events_kept recording.events_lost recording.ended_by
        recording.warnings phases.name phases.start_ns phases.end_ns
        counters.name counters.is_gauge counters.unit counters.times_ns counters.values
        spans.name spans.calls spans.total_ns spans.p50_ns spans.p99_ns spans.max_ns""",
    "Filters": """
        focus ignore hide privilege cpus threads programs phases start end idle_functions
        drop_inlined fold_recursion min_share split_by idle""",
    "FunctionWeight": "name own total file",
    "Comparison": "functions whole basis.unit basis.equal",
    "FunctionChange": "name file own total",
    "Change": "before after change low high verdict",
    "GuestprofError": "cause remedy",
}
# Users make these, so their parameters are public. The other types are only handed to them.
_CONSTRUCTED = {"api.Filters", "spans.span", "spans.Recorder"}
_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def describe_verbs(command, path="guestprof", parent=None):
    """Returns the flags and arguments of a click command and of every command under it."""
    context = click.Context(command, parent=parent, **command.context_settings)
    flags, arguments = {}, []
    for parameter in command.get_params(context):
        if isinstance(parameter, click.Argument):
            arguments.append(_describe_parameter(parameter))
        else:
            for spelling in (*parameter.opts, *parameter.secondary_opts):
                flags[spelling] = _describe_parameter(parameter)
    is_group = isinstance(command, click.Group)
    verbs = {
        path: {
            "flags": flags,
            "arguments": arguments,
            "flags_may_follow_arguments": context.allow_interspersed_args,
            "runs_alone": not is_group or command.invoke_without_command,
        }
    }
    for name in command.list_commands(context) if is_group else ():
        verbs |= describe_verbs(command.get_command(context, name), f"{path} {name}", context)
    return verbs


def _describe_parameter(parameter):
    facts = parameter.to_info_dict()
    description = {key: facts[key] for key in ("required", "multiple", "nargs")}
    description["default"] = _plain(facts["default"])
    if description["default"] == [] or (facts.get("is_flag") and not facts["default"]):
        description["default"] = None
    if isinstance(parameter, click.Option):
        description["spellings"] = sorted(parameter.opts)
        description["is_flag"] = parameter.is_flag
    return description | _describe_values(parameter.type)


def _describe_values(kind):
    """Returns what limits the values of a click type. A type that takes any text has no limits."""
    if isinstance(kind, click.Choice):
        return {"choices": [str(choice) for choice in kind.choices]}
    if isinstance(kind, click.Path):
        rules = {"exist": kind.exists, "be a folder": not kind.file_okay}
        rules["be a file"] = not kind.dir_okay
        return {"path_must": [rule for rule, applies in rules.items() if applies]}
    limits = {}
    if isinstance(kind, click.types.IntParamType):
        limits["number"] = "whole"
    elif isinstance(kind, click.types.FloatParamType):
        limits["number"] = "any"
    if getattr(kind, "min", None) is not None:
        limits["least"] = [kind.min, kind.min_open]
    if getattr(kind, "max", None) is not None:
        limits["most"] = [kind.max, kind.max_open]
    return limits


def _plain(value):
    """Returns a default value as JSON can hold it."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, tuple | list):
        return [_plain(each) for each in value]
    return value


def verb_breaks(old, new):
    """Lists the changes to verbs, flags and arguments that could break a command line."""
    breaks = []
    for verb, before in old.items():
        if verb in new:
            breaks += [f"{verb}: {change}" for change in _one_verb_breaks(before, new[verb])]
        else:
            breaks.append(f"{verb}: the verb is gone")
    return breaks


def _one_verb_breaks(old, new):
    if old["flags_may_follow_arguments"] != new["flags_may_follow_arguments"]:
        yield "flags after the first argument are read differently"
    if old["runs_alone"] and not new["runs_alone"]:
        yield "it needs a sub-verb"
    before, after = (_parameters_of(verb) for verb in (old, new))
    for name, parameter in before.items():
        if name in after:
            yield from (f"{name} {change}" for change in _parameter_breaks(parameter, after[name]))
        else:
            yield f"{name} is gone"
    for name, parameter in after.items():
        if name not in before and parameter["required"]:
            yield f"{name} is new and required"


def _parameters_of(verb):
    arguments = {f"argument {n}": each for n, each in enumerate(verb["arguments"], start=1)}
    return verb["flags"] | arguments


def _parameter_breaks(old, new):
    if new["required"] and not old["required"]:
        yield "has become required"
    if old["multiple"] and not new["multiple"]:
        yield "cannot be repeated"
    for key in ("default", "nargs", "is_flag"):
        if old.get(key) != new.get(key):
            yield f"has the {key} {new.get(key)!r} in place of {old.get(key)!r}"
    if not set(old.get("spellings", ())) <= set(new.get("spellings", ())):
        yield f"is not the same flag as {old['spellings']}"
    if "choices" in new and not ("choices" in old and set(old["choices"]) <= set(new["choices"])):
        yield "has fewer choices"
    if not set(new.get("path_must", ())) <= set(old.get("path_must", ())):
        yield "takes fewer paths"
    if "number" in new and old.get("number") not in ("whole", new["number"]):
        yield "takes fewer kinds of value"
    if _is_tighter(old.get("least"), new.get("least"), inward=1) or _is_tighter(
        old.get("most"), new.get("most"), inward=-1
    ):
        yield "has a narrower range"


def _is_tighter(old, new, *, inward):
    """Whether a bound, which is None or a pair of a number and its openness, has moved inward."""
    if old is None or new is None:
        return new is not None
    (old_limit, was_open), (new_limit, is_open) = old, new
    return (inward * new_limit, is_open) > (inward * old_limit, was_open)


def describe_python():
    """Returns each public name with its parameters, which are None if users do not call it."""
    names = {}
    for prefix, module in (("api", api), ("spans", spans)):
        for name in module.__all__:
            thing, full_name = getattr(module, name), f"{prefix}.{name}"
            is_called = inspect.isfunction(thing) or full_name in _CONSTRUCTED
            names[full_name] = describe_signature(thing) if is_called else None
    return names


def describe_signature(function):
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        parameters.append({"name": parameter.name, "kind": parameter.kind.name})
        if parameter.default is not parameter.empty:
            parameters[-1]["default"] = _plain(parameter.default)
    return parameters


def python_breaks(old, new):
    """Lists the changes to names and signatures that could break an import or a call."""
    breaks = []
    for name, parameters in old.items():
        if name not in new:
            breaks.append(f"{name} is gone")
        elif parameters is not None:
            breaks += [f"{name}: {change}" for change in _signature_breaks(parameters, new[name])]
    return breaks


def _signature_breaks(old, new):
    by_name = {parameter["name"]: parameter for parameter in new}
    by_position = dict(enumerate(each for each in new if each["kind"] in _POSITIONAL))
    matched = []
    for position, before in enumerate(old):
        name, kind = before["name"], before["kind"]
        after = by_position.get(position) if kind == "POSITIONAL_ONLY" else by_name.get(name)
        if after is None:
            yield f"{name} is gone"
            continue
        matched.append(after)
        if after["kind"] not in (kind, "POSITIONAL_OR_KEYWORD"):
            yield f"{name} cannot be passed as it was"
        elif kind in _POSITIONAL and by_position.get(position) is not after:
            yield f"{name} has moved"
        if "default" in before and "default" not in after:
            yield f"{name} has become required"
        elif "default" in before and after["default"] != before["default"]:
            yield f"{name} has the default {after['default']!r} in place of {before['default']!r}"
    for after in new:
        if not (after in matched or "default" in after or after["kind"].startswith("VAR_")):
            yield f"{after['name']} is new and required"


def public_values():
    """Returns real values of each public type, by the type's name."""
    samples = api.load(DATA / "version-1" / "samples.data")
    comparison = api.compare(samples, samples)
    try:
        api.load(b"")
    except api.GuestprofError as error:
        failure = error
    return {
        "Profile": [samples, api.load(DATA / "version-1" / "spans.data")],
        "Filters": [api.Filters()],
        "FunctionWeight": api.functions(samples),
        "Comparison": [comparison],
        "FunctionChange": comparison.functions,
        "Change": [comparison.whole, comparison.functions[0].own, comparison.functions[0].total],
        "GuestprofError": [failure],
    }


def has_field(value, path):
    """Whether a dotted path of `PUBLIC_FIELDS` can be followed from a value."""
    for name in path.split("."):
        if isinstance(value, list) and value:
            value = value[0]
        if not hasattr(value, name):
            return False
        value = getattr(value, name)
    return True


def describe_fields():
    """Returns the public fields of each type that real values of it have."""
    values = public_values()
    return {
        name: [path for path in paths.split() if any(has_field(v, path) for v in values[name])]
        for name, paths in PUBLIC_FIELDS.items()
    }
