"""Uploads a directory as a job's code. `controllers.jobs.code_delivery` brings it to the workers."""
