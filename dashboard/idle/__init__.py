"""Idle GPUs: keeping a job, warning its owner and suspending it, and the loop that runs the queues' policies."""
