"""The SDK: the files that users copy into their images with `gpuctl kit`, and those that are put into jobs' pods.

They need only the standard library of Python 3.9 or newer. Each stands alone, except that gpucloud_torch.py needs
gpucloud_reporter.py beside it, and gpucloud_code.py needs gpucloud_artifacts.py.
"""
