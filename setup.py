from setuptools import Extension, setup

# Built only where there is a compiler and libjpeg-turbo's headers. tsf works without it.
kernel = Extension(
    "tsf.htypes._jpeg_kernel",
    ["tsf/htypes/_jpeg_kernel.c"],
    libraries=["jpeg"],
    optional=True,
    py_limited_api=True,
)

setup(ext_modules=[kernel])
