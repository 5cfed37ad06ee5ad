from tests.jobs.fixtures import cluster, team

__all__ = ["cluster", "team"]
