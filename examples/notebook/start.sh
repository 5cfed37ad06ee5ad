#!/bin/sh
# JupyterLab for `gpuctl port-forward`. docs/jobs/recipes.md shows how to run it.
#
# It listens on the pod's loopback alone, so that no other pod can reach it. It prints a link with a new token.
exec jupyter lab --no-browser --allow-root --ip=127.0.0.1 --port="${JUPYTER_PORT:-8888}" --port-retries=0 "$@"
