import subprocess
import sys
from argparse import ArgumentParser
from typing import Annotated, Literal

import pytest
from msgspec import Meta

from controllers.agent.settings import AgentSettings
from controllers.cli import agent
from controllers.config import HttpUrl
from controllers.util.settings import Setting, SettingError, Settings, declared_settings
from controllers.util.units import parse_seconds
from dashboard import settings_page
from dashboard.auth.oidc_settings import read_oidc
from dashboard.config import ConsoleSettings


class Example(Settings, frozen=True):
    retries: Annotated[int, Meta(ge=0, le=9), Setting("How often.")] = 3
    share: Annotated[Annotated[float, Meta(gt=0, le=1)] | None, Setting("How much.")] = None
    mode: Annotated[Literal["fast", "slow"], Setting("How.")] = "fast"
    loud: Annotated[bool, Setting("Whether.")] = False
    hook: Annotated[HttpUrl, Setting("Where.", secret=True)] = ""
    pause: Annotated[int, Setting("How long.", parse=parse_seconds)] = 0


def variables(**given):
    return {f"GPUCLOUD_{name.upper()}": text for name, text in given.items()}


def test_text_becomes_the_declared_type_and_an_empty_variable_is_unset():
    environ = variables(retries="07", share="", mode="SLOW", loud="True", pause="2m")
    assert Example.from_environment(environ) == Example(retries=7, mode="slow", loud=True, pause=120)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"retries": "10"}, "GPUCLOUD_RETRIES=10 is not valid: give a whole number from 0 to 9"),
        ({"share": "nan"}, "GPUCLOUD_SHARE=nan is not valid: give a number above 0, up to 1"),
        ({"mode": "quick"}, "GPUCLOUD_MODE=quick is not valid: give fast or slow"),
        ({"loud": "yes"}, "GPUCLOUD_LOUD=yes is not valid: give true or false"),
        ({"hook": "hooks/s3cret"}, "GPUCLOUD_HOOK is not an http or https URL$"),
        ({"pause": "soon"}, "GPUCLOUD_PAUSE: 'soon' is not a time"),
    ],
)
def test_a_refusal_names_the_variable_and_says_what_to_give(given, message):
    with pytest.raises(SettingError, match=f"^{message}"):
        Example.from_environment(variables(**given))


def test_bytes_that_are_not_text_are_refused_or_kept_like_any_other_value():
    with pytest.raises(SettingError, match="GPUCLOUD_RETRIES"):
        Example.from_environment(variables(retries="\udcff"))
    assert ConsoleSettings.from_environment(variables(kubeconfig="/caf\udce9")).kubeconfig == "/caf\udce9"


def test_a_secret_is_not_in_the_repr():
    assert "s3cret" not in repr(Example(hook="https://hooks.example/s3cret"))


def test_a_console_setting_may_refer_to_another_variable_but_not_to_itself():
    assert ConsoleSettings.from_environment(variables(record_mb="$SIZE", size="5")).record_mb == 5
    with pytest.raises(SettingError, match="GPUCLOUD_RECORD_MB refers to itself"):
        ConsoleSettings.from_environment(variables(record_mb="$SIZE", size="$RECORD_MB"))


def test_scheduled_collection_needs_the_worker():
    assert ConsoleSettings.from_environment(variables(collect_hours="6", collect_on="worker")).collect_hours == 6
    with pytest.raises(SettingError, match="GPUCLOUD_COLLECT_HOURS needs GPUCLOUD_COLLECT_ON=worker"):
        ConsoleSettings.from_environment(variables(collect_hours="6"))


def test_without_an_issuer_no_setting_of_single_sign_on_is_read():
    assert read_oidc(variables(oidc_issuer=" \n", oidc_roles="nonsense")) is None


def test_a_flag_of_the_agent_overrides_its_variable_even_a_wrong_one(monkeypatch):
    for name, text in variables(agent_lease_seconds="never", agent_metrics_port="9401", agent_node="n1").items():
        monkeypatch.setenv(name, text)
    parser = ArgumentParser()
    agent.commands(lambda *_: parser)
    args = parser.parse_args(["--lease-seconds", "1m", "--from-start"])
    assert AgentSettings(**vars(args)) == AgentSettings(node="n1", lease_seconds=60, from_start=True, metrics_port=9401)


def test_the_manual_is_what_the_declarations_give():
    # In a process of its own, to show that no declaration needs Django.
    script = "import sys; sys.modules['django'] = None; from dashboard.settings_page import main; sys.exit(main())"
    finished = subprocess.run([sys.executable, "-c", script, "--check"], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_the_check_fails_on_a_page_that_was_edited(tmp_path):
    assert settings_page.main([], tmp_path) == 0
    page = tmp_path / settings_page.PAGE
    page.write_text(page.read_text().replace("| 1800 |", "| 900 |"))
    assert settings_page.main(["--check"], tmp_path) == 1


def test_every_declared_setting_is_on_the_page():
    page = settings_page.page()
    groups = [group for group in Settings.__subclasses__() if group is not Example]
    names = [each.name for group in groups for each in declared_settings(group).values()]
    assert "LEASE_SECONDS" in names
    assert [name for name in names if f"| `{name}` |" not in page] == []
