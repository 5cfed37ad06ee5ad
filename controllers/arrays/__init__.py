"""Arrays: GpuJobs that run independent copies of themselves."""
