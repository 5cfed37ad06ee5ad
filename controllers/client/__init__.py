"""The Python client of the console, which gpuctl uses too. The package `gpucloud` exports its public names.

Importing it loads neither Django nor the `kubernetes` package.
"""
