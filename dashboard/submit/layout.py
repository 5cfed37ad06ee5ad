"""Where each input of the submit form goes: first, or in a group that folds away."""

from dataclasses import dataclass

from django import forms

FIRST = ("name", "namespace", "image", "command")
SIZE = ("gpus", "workers", "copies", "parallelism")
# Each group's title, what it says while it is shut and empty, and its inputs.
GROUPS = (
    ("Code and data", "Uploaded code, volumes, scratch space", ("code", "working_dir", "volumes", "scratch")),
    (
        "Variables and secrets",
        "Environment, Secrets, ConfigMaps, registry login",
        ("env", "secrets", "config_maps", "image_pull_secrets"),
    ),
    (
        "Hardware",
        "GPU model, CPU, memory, shared memory",
        ("gpu_model", "sharing", "gpu_memory", "cpu", "memory", "shared_memory"),
    ),
    (
        "Queue and timing",
        "Queue, priority, time limit, jobs to wait for",
        ("queue", "priority", "active_deadline_seconds", "after", "suspend"),
    ),
    (
        "Failures",
        "Restarts, hangs, checkpoints",
        ("max_restarts", "hang_seconds", "inject_reporter", "checkpoint", "take_over"),
    ),
    (
        "Advanced",  # it also takes every input that is not named here
        "Placement, RDMA, DRA",
        (
            "placement",
            "gradient_bytes",
            "device_class",
            "node_selector",
            "resources",
            "compute_domain_claim",
            "lock_memory",
        ),
    ),
)
ORDER = (*FIRST, *SIZE, *(name for _, _, names in GROUPS for name in names))


@dataclass(frozen=True)
class Group:
    title: str
    hint: str
    fields: list[forms.BoundField]

    @property
    def open(self) -> bool:
        return any(field.errors or field.value() for field in self.fields)


@dataclass(frozen=True)
class Layout:
    first: list[forms.BoundField]
    size: list[forms.BoundField]
    groups: list[Group]


def layout_of(form: forms.Form) -> Layout:
    groups = [Group(title, hint, [form[name] for name in names]) for title, hint, names in GROUPS]
    groups[-1].fields.extend(field for field in form.visible_fields() if field.name not in ORDER)
    return Layout([form[name] for name in FIRST], [form[name] for name in SIZE], groups)
