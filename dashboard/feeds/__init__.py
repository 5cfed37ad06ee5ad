"""From a worker's caches to the pages: rows, publisher, Redis bus, hub, and one subscription for each socket."""
