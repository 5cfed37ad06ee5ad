"""Every route in the URLconf against every role. A route that is missing from the matrix fails the first test."""

from collections import defaultdict
from urllib.parse import unquote

import pytest
from asgiref.sync import async_to_sync
from django.test import Client
from django.urls import URLResolver, get_resolver, resolve

from controllers.api.gpuqueue import GPU_QUEUES
from controllers.api.noderepair import NODE_REPAIRS
from controllers.kube.resources import NODES
from controllers.sdk.gpucloud_artifacts import digest_of
from controllers.streaming.messages import ACTIONS
from dashboard.auth.job_tokens import issue_token
from dashboard.calendar.actions import ACTIONS as PLAN_ACTIONS
from dashboard.models import AuditEntry, Destination, Display, Token
from dashboard.pages import all_pages
from tests.artifacts.support import manifest_of
from tests.console.streaming.support import bearer, running_job, socket_outcome
from tests.console.support import bare_node, person, program
from tests.support.builders import manifest

ROLES = ("nobody", "viewer", "outsider", "submitter", "operator", "superuser")
USERS, TOKENS, AUDIT = "/admin/auth/user/", "/admin/dashboard/token/", "/admin/dashboard/auditentry/"
NODE_LIST, JOB_LIST = "/admin/dashboard/node/", "/admin/dashboard/gpujob/"
REPAIR_LIST = "/admin/dashboard/noderepair/"
CLAIM_LIST, DISPLAYS = "/admin/dashboard/gpuclaim/", "/admin/dashboard/display/"
DESTINATIONS = "/admin/dashboard/destination/"
QUEUES = "/admin/dashboard/gpuqueue/"
JOB = "/api/v1/jobs/{namespace}/train"
JOB_CHANGES = ("suspend", "resume-job")
IDLE_ACTIONS = (("operator", "warn-idle"), ("submitter", "suspend-idle"))
QUEUE_VIEWS = ("add", "old/change", "old/delete")
CONFIGURED = ("provider", "machinepool", "site", "sharedquota")
SHARING = ("time-slicing", "mps", "mig", "undo-sharing")
PLANS = ("maintenances", "reservations")
PLAN_LISTS = ("/admin/dashboard/maintenance/", "/admin/dashboard/gpureservation/")
TURN_VERBS = ("hand-back", "retry", "release", "skip")
STORE, CHUNK = "/api/v1/artifacts", b"weights"
CHUNK_LINE = manifest_of(CHUNK)
DIGEST = digest_of(CHUNK_LINE)
UPLOAD, TAGGED = f"{STORE}/uploads/{DIGEST}", "?tag={namespace}/model"
BODIES = {
    "/api/v1/notifications": {"events": []},
    UPLOAD: CHUNK_LINE,
    f"{UPLOAD}/missing": {"chunks": [0]},
    f"{UPLOAD}/chunks/0": CHUNK,
    **{f"/api/v1/nodes/n1/{how}": {"replicas": 2} for how in ("time-slicing", "mps")},
    "/api/v1/nodes/n1/mig": {"layout": []},
    "/api/v1/sharing/undo": {"nodes": ["n1"]},
    "/api/v1/previews/sharing/mps": {"nodes": ["n1"], "replicas": 1},
    "/api/v1/previews/mig/H100-80GB": {"cards": [{}]},
    "/api/v1/nodes/n1/inject": {"fault": "ecc"},
    "/api/v1/previews/queue": {"name": "new", "spec": {}},
    **{f"/api/v1/{route}": {"name": "default"} for route in ("teams", "previews/team")},
    **{f"/api/v1/{route}/none/members": {"members": []} for route in ("teams", "previews/teams")},
    "/api/v1/queues": {"name": "new"},
    **{f"/api/v1/{part}{kind}": {"name": "new", "spec": {}} for kind in PLANS for part in ("", "previews/")},
    **{f"/api/v1/{part}maintenances/none": {"spec": {}} for part in ("", "previews/")},
    **{f"/api/v1/{part}reservations/none": {"spec": {}, "version": "1"} for part in ("", "previews/")},
    **{f"/api/v1/{kind}/none/extend": {"duration": "1h"} for kind in PLANS},
    "/api/v1/queues/new": {"spec": {}, "version": "1"},
}

# The least role that may, the request, and the status that it then gets. An outsider submits in another namespace.
MATRIX = [
    ("nobody", "GET /healthz", 200),
    ("nobody", "GET /readyz", 503),
    ("nobody", "GET /login/", 200),
    ("nobody", "POST /api/v1/progress", "log in"),
    ("viewer", "GET /login/spent/", 302),
    *(("viewer", f"GET /{page.pattern}", 200) for page in all_pages().values() if not page.pattern.converters),
    ("viewer", "GET /nodes/n1/", 200),
    ("viewer", "GET /jobs/{namespace}/train/", 200),
    ("viewer", "GET /jobs/{namespace}/group:job-train/", 200),
    ("viewer", "GET /wall/", 200),
    ("nobody", "GET /wall/gpud_wrong/", 403),
    ("nobody", "GET /login/sso/", 404),
    ("nobody", "GET /login/sso/done/", 404),
    ("viewer", "GET /incidents/r1/", 200),
    ("viewer", "GET /api/v1/incidents/r1", 404),
    ("viewer", "GET /api/v1/timeline", 200),
    ("viewer", "GET /api/v1/whoami", 200),
    ("nobody", "POST /api/v1/device/code", 200),
    ("nobody", "POST /api/v1/device/token", 400),
    *(("viewer", f"{method} /device/", 200) for method in ("GET", "POST")),
    ("viewer", "POST /api/v1/logout", 400),
    *(("operator", f"GET {DISPLAYS}{view}", 200) for view in ("", "add/", "{display}/change/", "{display}/delete/")),
    ("operator", f"GET {DISPLAYS}{{display}}/history/", 200),
    ("viewer", f"GET {DISPLAYS}{{display}}/", 302),
    ("viewer", "GET /rings/{namespace}/train/", 200),
    ("viewer", "GET /api/v1/explore/ring", 200),
    *(("viewer", f"{method} /api/v1/notifications", 200) for method in ("GET", "POST")),
    ("viewer", "GET /api/v1/notifications/deliveries", 200),
    ("operator", "GET /api/v1/notifications/destinations", 200),
    ("operator", "POST /api/v1/notifications/destinations/none/test", 404),
    *(("viewer", f"GET /admin/dashboard/{kind}/", 200) for kind in ("subscription", "delivery")),
    *(("operator", f"GET {DESTINATIONS}{view}", 200) for view in ("", "add/")),
    *(("operator", f"GET {DESTINATIONS}{{destination}}/{view}/", 200) for view in ("change", "history", "delete")),
    ("viewer", f"GET {DESTINATIONS}{{destination}}/", 302),
    ("viewer", "GET /api/v1/ranking", 503),
    ("viewer", "GET /api/v1/checks", 200),
    ("viewer", "GET /api/v1/checks/outliers", 200),
    ("viewer", "GET /api/v1/nodes/n1/checks", 404),
    *(("viewer", f"GET /api/v1/previews/{action}?target=n1", 200) for action in ("check", "admit")),
    ("operator", "POST /api/v1/nodes/n1/check", 409),
    ("operator", "POST /api/v1/nodes/n1/admit", 409),
    ("viewer", "GET /api/v1/usage", 200),
    *(("viewer", f"GET /api/v1/usage/{report}", 200) for report in ("losses", "month", "last-hour", "statement")),
    ("viewer", "GET /api/v1/what-if", 200),
    ("operator", "POST /api/v1/what-if", 409),
    *(("viewer", f"GET /api/v1/{route}", 409) for route in ("what-if/period", "trace")),
    ("viewer", "GET /api/v1/what-if/1", 404),
    ("operator", "POST /api/v1/what-if/1/cancel", 404),
    ("viewer", "GET /api/v1/prices", 200),
    ("operator", "POST /api/v1/prices", 400),
    ("operator", "POST /api/v1/prices/1/delete", 404),
    ("viewer", "GET /admin/dashboard/price/", 200),
    *(("operator", f"{method} /admin/dashboard/price/add/", 200) for method in ("GET", "POST")),
    *(("operator", f"{method} /admin/dashboard/price/1/delete/", 404) for method in ("GET", "POST")),
    ("viewer", "POST /api/v1/sites/exchange", 200),
    *(("viewer", f"GET /admin/dashboard/{kind}/", 200) for kind in CONFIGURED),
    *(("operator", f"GET /admin/dashboard/{kind}/add/", 200) for kind in CONFIGURED),
    *(("operator", f"GET /admin/dashboard/{kind}/{view}/", 302) for kind in CONFIGURED for view in QUEUE_VIEWS[1:]),
    *(("operator", f"POST /api/v1/{kind}s/none/keep", 404) for kind in ("pool", "provider")),
    *(("operator", f"GET /api/v1/previews/keep-{kind}?target=none", 404) for kind in ("pool", "provider")),
    ("viewer", "GET /api/v1/explore/migration", 200),
    ("viewer", "GET /admin/dashboard/virtualmachine/", 200),
    ("operator", "POST /api/v1/vms/{namespace}/none/migrate", 404),
    ("operator", "POST /api/v1/claims/none/hurry", 404),
    ("operator", "GET /api/v1/previews/hurry-claim?target=none", 404),
    ("viewer", f"GET {STORE}/tags", 200),
    ("viewer", f"GET {STORE}/overlap", 200),
    ("submitter", f"PUT {UPLOAD}{TAGGED}", 200),
    ("submitter", f"POST {UPLOAD}/missing{TAGGED}", 200),
    ("submitter", f"PUT {UPLOAD}/chunks/0{TAGGED}", 200),
    ("submitter", f"POST {STORE}/tags", 200),
    ("submitter", f"GET {STORE}/manifest?of={{namespace}}/model", 200),
    ("submitter", f"GET {STORE}/tags/removal?target={{namespace}}/model", 200),
    ("submitter", f"POST {STORE}/tags/remove", 200),
    ("outsider", f"GET {STORE}/manifests/{DIGEST}/chunks/0", 404),
    ("operator", f"GET {STORE}/collection", 200),
    ("operator", f"POST {STORE}/collect", 200),
    ("viewer", "GET /metrics", 200),
    ("viewer", "GET /api/v1/", 404),
    ("viewer", "GET /api/v1/openapi.json", 200),
    ("viewer", "GET /api/v1/feeds/nodes", 200),
    ("viewer", "GET /api/v1/nodes/n1/history", 200),
    ("viewer", "GET /api/v1/telemetry/nodes/n1", 200),
    ("viewer", "GET /api/v1/telemetry/jobs/{namespace}/train", 200),
    ("viewer", "GET /api/v1/previews/cordon?target=n1", 200),
    ("submitter", "POST /api/v1/previews/job", 503),
    ("submitter", "POST /api/v1/jobs", 201),
    ("submitter", "POST /api/v1/jobs/{namespace}/group:job-train/cancel", 409),
    ("operator", "POST /api/v1/previews/queue", 200),
    ("viewer", "GET /api/v1/teams", 200),
    ("viewer", "GET /admin/dashboard/team/", 200),
    ("operator", "GET /admin/dashboard/team/add/", 200),
    ("superuser", "GET /admin/dashboard/team/none/change/", 302),
    *(("operator", f"POST /api/v1/{route}", 400) for route in ("teams", "previews/team")),
    *(("superuser", f"POST /api/v1/{route}/none/members", 404) for route in ("teams", "previews/teams")),
    ("operator", "POST /api/v1/queues", 201),
    ("operator", "POST /api/v1/queues/new", 409),
    ("submitter", f"GET {JOB}/logs", 409),
    ("viewer", "GET /api/v1/jobs", 200),
    ("submitter", f"GET {JOB}", 200),
    ("viewer", f"GET {JOB}/record", 200),
    ("viewer", f"GET {JOB}/why", 200),
    ("viewer", "GET /api/v1/jobs/current", 200),
    *(("submitter", f"{method} /api/v1/jobs/{{namespace}}/none/rerun", 404) for method in ("GET", "POST")),
    *(("submitter", f"{method} {JOB}/{change}", 200) for change in ("suspend", "resume") for method in ("GET", "POST")),
    *(("submitter", f"GET /api/v1/previews/{change}?target={{namespace}}/train", 200) for change in JOB_CHANGES),
    *(("submitter", f"{method} {JOB}/retry", 409) for method in ("GET", "POST")),
    *(("submitter", f"{method} {JOB}/requeue?priority=1", 200) for method in ("GET", "POST")),
    *(("submitter", f"{method} {JOB}/keep", 200) for method in ("GET", "POST")),
    *((role, f"{method} {JOB}/{verb}", 409) for role, verb in IDLE_ACTIONS for method in ("GET", "POST")),
    *((role, f"GET /api/v1/previews/{verb}?target={{namespace}}/train", 409) for role, verb in IDLE_ACTIONS),
    ("viewer", f"GET {JOB}/copies", 409),
    ("submitter", f"GET {JOB}/copies/0", 409),
    ("viewer", "GET /jobs/{namespace}/train/copies/0/", 302),
    ("submitter", f"GET {JOB}/logs/text", 409),
    ("submitter", f"GET {JOB}/logs/rows", 200),
    ("submitter", f"POST {JOB}/cancel", 200),
    ("operator", "POST /api/v1/nodes/n1/uncordon", 200),
    ("operator", "POST /api/v1/nodes/n1/cordon", 200),
    ("operator", "GET /api/v1/previews/drain?target=n1", 200),
    ("operator", "POST /api/v1/nodes/n1/drain", 200),
    ("operator", "GET /api/v1/previews/inject?target=n1&fault=ecc", 409),
    ("operator", "POST /api/v1/nodes/n1/inject", 409),
    *(("operator", f"POST /api/v1/nodes/n1/{how}", 409) for how in SHARING),
    ("operator", "POST /api/v1/sharing/undo", 409),
    ("operator", "POST /api/v1/previews/sharing/mps", 200),
    ("viewer", "POST /api/v1/previews/mig/H100-80GB", 200),
    *(("viewer", f"GET /api/v1/{kind}", 200) for kind in PLANS),
    *(("viewer", f"GET /api/v1/{kind}/none", 404) for kind in PLANS),
    *(("operator", f"POST /api/v1/{part}{kind}", 400) for kind in PLANS for part in ("", "previews/")),
    *(("operator", f"POST /api/v1/{part}{kind}/none", 404) for kind in PLANS for part in ("", "previews/")),
    *(("operator", f"{how} /api/v1/{kind}/none/extend?duration=1h", 404) for kind in PLANS for how in ("GET", "POST")),
    *(("operator", f"POST /api/v1/maintenances/none/{verb}", 404) for verb in ("pause", "resume", "cancel", "delete")),
    *(("operator", f"POST /api/v1/maintenances/none/nodes/n1/{verb}", 404) for verb in TURN_VERBS),
    ("operator", "POST /api/v1/reservations/none/cancel", 404),
    *(("operator", f"GET /api/v1/previews/{action}?target=none", 404) for action in PLAN_ACTIONS),
    *(("viewer", f"GET {plans}", 200) for plans in PLAN_LISTS),
    *(("operator", f"{method} {plans}add/", 200) for plans in PLAN_LISTS for method in ("GET", "POST")),
    *(("operator", f"GET {plans}none/change/", 302) for plans in PLAN_LISTS),
    *(("operator", f"POST {plans}none/change/", 200) for plans in PLAN_LISTS),
    ("viewer", "GET /api/v1/nodes/n1/evidence?format=csv", 200),
    ("viewer", "GET /api/v1/faults", 200),
    ("operator", "GET /api/v1/doctor", 503),
    ("viewer", "GET /api/v1/repairs/r1", 200),
    ("viewer", "GET /api/v1/previews/cancel-repair?target=r1", 200),
    ("operator", "POST /api/v1/repairs/r1/retry", 409),
    ("operator", "POST /api/v1/repairs/r1/release", 409),
    ("operator", "POST /api/v1/repairs/r1/cancel", 200),
    ("operator", "POST /api/v1/automation/pause", 200),
    ("operator", "POST /api/v1/automation/resume", 200),
    ("viewer", "GET /admin/", 200),
    ("viewer", "GET /admin/login/", 302),
    ("viewer", "GET /admin/jsi18n/", 200),
    ("viewer", "GET /admin/password_change/", 200),
    ("viewer", "GET /admin/password_change/done/", 200),
    ("viewer", "GET /admin/dashboard/", 200),
    ("viewer", "GET /admin/r/1/1/", 404),
    ("viewer", f"GET {NODE_LIST}", 200),
    ("operator", f"POST {NODE_LIST}", 302),
    ("viewer", f"GET {CLAIM_LIST}", 200),
    ("operator", f"POST {CLAIM_LIST}", 302),
    ("viewer", f"GET {REPAIR_LIST}", 200),
    ("operator", f"POST {REPAIR_LIST}", 302),
    ("viewer", f"GET {JOB_LIST}", 200),
    ("outsider", f"POST {JOB_LIST}", 302),
    ("outsider", f"GET {JOB_LIST}add/", 200),
    ("outsider", f"POST {JOB_LIST}add/preview/", 200),
    ("outsider", f"POST {JOB_LIST}add/editor/", 200),
    ("outsider", "GET /api/v1/namespaces", 200),
    ("submitter", "GET /api/v1/namespaces/{namespace}/choices", 200),
    ("outsider", "GET /api/v1/templates", 200),
    ("submitter", "GET /api/v1/templates?namespace={namespace}", 200),
    ("submitter", "POST /api/v1/templates", 201),
    *(("submitter", f"{method} /api/v1/templates/{{namespace}}/usual", 200) for method in ("GET", "POST")),
    ("submitter", "POST /api/v1/templates/{namespace}/usual/delete", 200),
    ("viewer", f"GET {QUEUES}", 200),
    ("operator", f"POST {QUEUES}", 302),
    *(("operator", f"{method} {QUEUES}{view}/", 200) for method in ("GET", "POST") for view in QUEUE_VIEWS),
    ("operator", "POST /api/v1/queues/old/delete", 200),
    ("viewer", f"GET {TOKENS}", 200),
    ("viewer", f"GET {TOKENS}add/", 200),
    ("viewer", f"GET {TOKENS}{{token}}/", 302),
    *(("viewer", f"GET {TOKENS}{{token}}/{view}/", 200) for view in ("change", "history", "delete")),
    ("operator", f"GET {AUDIT}", 200),
    ("viewer", f"GET {AUDIT}{{entry}}/", 302),
    *(("operator", f"GET {AUDIT}{{entry}}/{view}/", 200) for view in ("change", "history")),
    ("superuser", f"GET {AUDIT}add/", 403),
    ("superuser", f"POST {AUDIT}{{entry}}/change/", 403),
    ("superuser", f"POST {AUDIT}{{entry}}/delete/", 403),
    ("superuser", f"GET {USERS}", 200),
    ("superuser", f"GET {USERS}add/", 200),
    ("viewer", f"GET {USERS}{{user}}/", 302),
    *(("superuser", f"GET {USERS}{{user}}/{view}/", 200) for view in ("change", "history", "delete", "password")),
    ("viewer", "GET /admin/logout/", 405),
    ("viewer", "POST /logout/", 302),
]


def routes(patterns, prefix=""):
    for each in patterns:
        route = prefix + str(each.pattern).removeprefix("^")
        yield from routes(each.url_patterns, route) if isinstance(each, URLResolver) else [route]


def test_the_matrix_covers_every_route():
    paths = (call.split()[1].partition("?")[0].format_map(defaultdict(lambda: 1)) for _, call, _ in MATRIX)
    assert {resolve(path).route for path in paths} == set(routes(get_resolver().url_patterns))


def outcome(answer, path):
    if answer.status_code == 401 or unquote(answer.get("Location", "")).startswith("/login/?next=" + path):
        return "log in"
    return answer.status_code


@pytest.mark.django_db
@pytest.mark.parametrize("role", ROLES)
def test_each_role_can_do_what_the_matrix_says_and_nothing_more(role, login, team, kube, policies):
    granted = {"outsider": ("submitter", "elsewhere"), "submitter": ("submitter", team.namespace)}
    browser = Client() if role == "nobody" else login(*granted.get(role, [role]))
    user = getattr(browser, "user", None) or person("viewer")
    token = Token.objects.create(user=user, name="own", digest="own")
    names = {"namespace": team.namespace, "token": token.pk, "entry": AuditEntry.objects.create().pk, "user": user.pk}
    names["display"] = Display.objects.create(name="hall", digest="hall").pk
    names["destination"] = Destination.objects.create(name="chat", service="slack").pk
    job = {**manifest(), "metadata": {"name": "other", "namespace": team.namespace}}
    bare_node(kube, "n1")
    kube.create(NODE_REPAIRS, {"metadata": {"name": "r1"}, "spec": {"node": "n1"}})
    team.submit("train")
    policies.queue("old")
    tag = {"tag": f"{team.namespace}/model"}
    bodies = {**BODIES, "/api/v1/jobs": job, "/api/v1/previews/job": job}
    bodies["/api/v1/templates"] = {"namespace": team.namespace, "name": "usual", "manifest": job}
    bodies[f"/api/v1/templates/{team.namespace}/usual"] = {"manifest": job}
    bodies[f"{JOB}/requeue".format(**names)] = {"priority": 1}
    bodies |= {f"{STORE}/tags": {**tag, "digest": DIGEST}, f"{STORE}/tags/remove": tag}

    got, wanted = {}, {}
    for least, call, status in MATRIX:
        method, path = call.format(**names).split()
        body = bodies.get(path.partition("?")[0], {})
        send = browser.put if method == "PUT" else browser.post
        answer = browser.get(path) if method == "GET" else send(path, body, "application/json")
        got[call] = outcome(answer, path)
        refusal = "log in" if role == "nobody" and call != "GET /login/spent/" else 403
        wanted[call] = status if ROLES.index(role) >= ROLES.index(least) else refusal
        if path.startswith(("/api/", "/metrics")) and answer.status_code >= 400:
            assert answer.json()["error"], call
    assert got == wanted
    assert kube.get(NODES, "n1").spec.unschedulable == (role in ("operator", "superuser"))
    assert bool(kube.get(NODE_REPAIRS, "r1").order) == (role in ("operator", "superuser"))
    assert [each.name for each in kube.list(GPU_QUEUES)] == ["new" if role in ("operator", "superuser") else "old"]
    assert [each.name for each in team.jobs()] == [
        "other" if role in ("submitter", "operator", "superuser") else "train"
    ]


@pytest.mark.django_db
@pytest.mark.parametrize("by", ["header", "cookie"])
def test_a_display_opens_the_wall_and_its_feeds_and_no_other_route(by, login):
    secret = Display(name="hall").issue()
    screen = Client(headers={"Authorization": f"Bearer {secret}"} if by == "header" else {})
    if by == "cookie":
        assert screen.get(f"/wall/{secret}/?seconds=9")["Location"] == "/wall/?seconds=9"
    opened = set()
    for least, call, _ in MATRIX:
        method, path = call.format_map(defaultdict(lambda: 1)).split()
        if least != "nobody" and outcome(screen.generic(method, path), path) not in ("log in", 403):
            opened.add(call)
    assert opened == {"GET /wall/", "GET /api/v1/feeds/nodes"}


@pytest.mark.django_db
def test_a_token_has_its_users_role(login, fleet, kube):
    bare_node(kube, "n1")
    roles = ("viewer", "operator")
    answers = [program(person(role)).post("/api/v1/nodes/n1/cordon", {}, "application/json") for role in roles]
    assert [answer.status_code for answer in answers] == [403, 200]


@pytest.mark.django_db
@pytest.mark.parametrize(
    "path", [f"{TOKENS}add/", f"{DISPLAYS}add/", f"{USERS}add/", f"{USERS}{{}}/password/", f"{USERS}{{}}/change/"]
)
def test_a_token_cannot_make_a_way_in_that_would_outlive_it(path):
    user = person("superuser")
    answer = program(user).post(path.format(user.pk), {"name": "spare"})
    assert (answer.status_code, answer.json()) == (403, {"error": "forbidden"})


@pytest.mark.django_db
def test_only_a_jobs_owner_and_operators_open_its_sockets(login, team, settings):
    settings.EXEC_NAMESPACES = ("*",)
    owner, former = person("submitter", team.namespace), person("submitter", "elsewhere")
    job, left_behind = running_job(team, owner.username), running_job(team, former.username, "old")
    opens = {"exec": 400, "port-forward": 200}  # the API server's own answer for a pod that is on no node
    callers = {
        "nobody": ({}, "log in"),
        "display": ({"authorization": f"Bearer {Display(name='hall').issue()}"}, "log in"),
        "the job itself": ({"authorization": f"Bearer {issue_token(job)}"}, "log in"),
        "viewer": (bearer(person("viewer")), 403),
        "outsider": (bearer(person("submitter", "elsewhere")), 403),
        "teammate": (bearer(person("submitter", team.namespace)), 403),
        "owner who has left the team": (bearer(former), 403),
        "owner": (bearer(owner), None),
        "operator": (bearer(person("operator")), None),
        "superuser": (bearer(person("superuser")), None),
    }
    assert set(opens) == set(ACTIONS)
    for who, (headers, refusal) in callers.items():
        key = (left_behind if "left" in who else job).key
        got = {action: async_to_sync(socket_outcome)(key, action, headers) for action in opens}
        assert got == (dict.fromkeys(opens, refusal) if refusal else opens), who
