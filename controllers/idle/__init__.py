"""A queue's idle policy: it warns the owner of a job that leaves its GPUs idle, and then suspends the job."""
