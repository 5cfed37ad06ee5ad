#!/usr/bin/env python
"""The same program as `gpucloud`."""

from dashboard.manage import main

if __name__ == "__main__":
    main()
