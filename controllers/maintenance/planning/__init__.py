"""The decisions of a rolling maintenance, and its preview's estimate. All are pure functions of a `Situation`."""
