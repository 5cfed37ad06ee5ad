"""A job's code from an upload to its workers, which the lab really runs."""

from controllers.code.upload import upload_code
from controllers.sdk.gpucloud_artifacts import Store
from tests.code.support import Link, member, tree
from tests.support.builders import manifest

# The workers of the first attempt spoil their copies, and fail.
SCRIPT = """#!/bin/sh
[ "$GPUCLOUD_EPOCH" = 1 ] && echo spoilt > conf/real && exit 1
echo "it has $(cat conf/linked) and $(cat "$1") in $(ls -A | xargs)"
"""


def test_every_worker_of_every_attempt_gets_the_code_that_was_submitted_and_other_bytes_get_nowhere(lab, tmp_path):
    store = Store(lab.console.url, lab.console.token)
    files = {"run.sh": SCRIPT, "conf/real": "v1", "conf/linked": Link("real"), ".gitignore": ".env", ".env": "secret"}
    source = tree(tmp_path / "source", files)
    (source / "run.sh").chmod(0o755)
    first = upload_code(store, source, "default").digest
    upload_code(store, tree(source, {"conf/real": "v2"}), "default")
    store.collect()
    (tmp_path / "bad.tar").write_bytes(member("../beside"))
    bad = store.push(tmp_path / "bad.tar", "default/bad").digest

    def submit(name, code, **spec):
        body = manifest(name, code=code, command=["./run.sh", "/code/conf/real"], **spec)
        return lab.console.request("POST", "/api/v1/jobs", body)

    assert submit("gang", first, workers=2, maxRestarts=1).status == 201
    assert submit("bad", bad).status == 201
    absent = submit("absent", "sha256:" + "0" * 64)
    assert (absent.status, "the store has no code" in absent.json()["error"]) == (400, True)

    failed = lab.finished("bad").status
    assert (failed.epoch, failed.message) == (1, "its code cannot be unpacked: '../beside' is outside its directory")
    assert lab.finished("gang").status.phase == "Succeeded"
    logs = [lab.log(lab.pod("gang", rank, epoch=2)) for rank in (0, 1)]
    assert logs == ["it has v1 and v1 in .gitignore conf run.sh\n"] * 2
    store.remove("default/bad")
