"""GpuJob: its types, its pods and its life."""
