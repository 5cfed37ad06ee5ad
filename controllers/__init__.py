"""The control plane. Nothing in this package imports Django."""
