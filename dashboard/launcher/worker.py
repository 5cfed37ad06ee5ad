"""The worker of `gpucloud up`. It loads its code while the API server starts, and begins once its input has ended.

It then runs as `celery --app dashboard.celery worker` does, without the import of Celery's command line.
"""

import os
import sys
from importlib import import_module

import django

from controllers.util import garbage


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
    with garbage.loading():
        django.setup()
        from dashboard.celery import app
        from dashboard.feeds.registry import all_feeds

        import_module("dashboard.worker")
        all_feeds()
        worker = app.Worker(quiet=True, without_gossip=True, without_mingle=True, without_heartbeat=True)
    sys.stdin.read()
    worker.start()
    sys.exit(worker.exitcode)


if __name__ == "__main__":
    main()
