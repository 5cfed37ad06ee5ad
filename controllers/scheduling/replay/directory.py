"""The names of a trace's files in its directory. gpuctl reads them here without loading the scheduler."""

JOBS_FILE = "jobs.csv"
NODES_FILE = "nodes.csv"
QUEUES_FILE = "queues.csv"
FILES = (JOBS_FILE, NODES_FILE, QUEUES_FILE)
