import pytest
import yaml

from tests.support.chart import LEAST, helm, render, templates_of


@pytest.mark.integration
@pytest.mark.parametrize(
    ("values", "places", "setting"),
    [
        ({}, [], None),
        ({"rights": {"exec": True}}, [None], "*"),
        ({"rights": {"exec": ["speech", "vision"]}}, ["speech", "vision"], "speech,vision"),
        ({"rights": {"exec": True}, "readOnly": True}, [], None),
    ],
)
def test_only_the_web_servers_may_exec_and_only_where_the_chart_says(values, places, setting):
    manifests = render(**values)
    granted = [
        (role["metadata"]["name"], role["metadata"].get("namespace"), rule["verbs"])
        for role in manifests
        for rule in role.get("rules", ())
        if {"pods/exec", "pods/portforward"} & set(rule.get("resources", ()))
    ]
    assert granted == [("gpucloud-web", place, ["get", "create"]) for place in places]
    variables = templates_of(manifests)["gpucloud-web"]["spec"]["containers"][0]["env"]
    assert {each["name"]: each.get("value") for each in variables}.get("GPUCLOUD_EXEC_NAMESPACES") == setting


@pytest.mark.integration
def test_a_right_for_namespaces_never_holds_in_the_whole_cluster_by_mistake():
    emptied = helm("template", "--set", "rights.exec={},rights.secretNames={},rights.sharing={}", values=LEAST)
    assert roles(yaml.load_all(emptied.stdout, yaml.CSafeLoader)) == roles(render())
    for right, value in (("sharing", True), ("secretNames", True), ("exec", "false")):
        refused = helm("template", values={**LEAST, "rights": {right: value}})
        assert f"rights.{right} must be a list of namespaces" in refused.stderr


def roles(manifests):
    return [each for each in manifests if each and "Role" in each["kind"]]
