"""What stops `up`."""


class StartError(Exception):
    """Its message is one sentence for the person at the terminal."""
