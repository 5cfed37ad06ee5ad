"""The Django application: pages, admin, JSON API, feeds and the Celery worker."""
