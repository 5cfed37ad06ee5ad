"""Gangs that are not GpuJobs: suspended batch Jobs, and groups of gated pods."""
