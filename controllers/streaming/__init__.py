"""Exec and port-forward to a job's worker, which Kubernetes calls streaming, for the console and for gpuctl."""
