"""The controllers' settings, each from the environment variable GPUCLOUD_ plus its name in capitals."""

import os
from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec

from controllers.kube import names

PREFIX = "GPUCLOUD_"
AGEING_SECONDS = 600.0

Seconds = Annotated[float, msgspec.Meta(gt=0, le=30 * 86400)]
Phi = Annotated[float, msgspec.Meta(gt=0, le=1000)]


class SettingError(ValueError):
    pass


class Config(msgspec.Struct, frozen=True):
    installation_id: str = ""
    lease_seconds: Annotated[int, msgspec.Meta(ge=2, le=300)] = 6
    watch_seconds: Annotated[int, msgspec.Meta(ge=3, le=600)] = 10
    start_timeout: Seconds = 60.0
    ready_timeout: Seconds = 1800.0
    ageing_seconds: Annotated[float, msgspec.Meta(ge=0, le=365 * 86400)] = AGEING_SECONDS
    agent_lease_namespace: str = names.SYSTEM_NAMESPACE
    liveness: Literal["timeout", "phi"] = "timeout"
    suspect_after: Seconds | None = None
    dead_after: Seconds | None = None
    phi_suspect: Phi = 8.0
    phi_dead: Phi = 16.0
    freeze_share: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.5

    @classmethod
    def from_environment(cls, environ: Mapping[str, str] = os.environ) -> "Config":
        given = {name: value for name in cls.__struct_fields__ if (value := environ.get(PREFIX + name.upper()))}
        try:
            config = msgspec.convert(given, cls, strict=False)
        except msgspec.ValidationError as error:
            problem, _, path = str(error).partition(" - at `$.")
            name = path.rstrip("`")
            raise SettingError(f"{PREFIX}{name.upper()}={given[name]} is not valid: {problem}") from None
        if config.suspect_after and config.dead_after and config.suspect_after >= config.dead_after:
            raise SettingError(f"{PREFIX}SUSPECT_AFTER must be less than {PREFIX}DEAD_AFTER")
        if not names.is_namespace_name(config.agent_lease_namespace):
            raise SettingError(f"{PREFIX}AGENT_LEASE_NAMESPACE={config.agent_lease_namespace} is no namespace name")
        if config.phi_suspect >= config.phi_dead:
            raise SettingError(f"{PREFIX}PHI_SUSPECT must be less than {PREFIX}PHI_DEAD")
        return config
