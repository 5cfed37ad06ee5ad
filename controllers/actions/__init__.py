"""What people do to a cluster. The admin, the JSON API and gpuctl all call these functions."""
