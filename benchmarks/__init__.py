"""tsf beside other ways to feed PyTorch. Run with `make bench` or `python -m benchmarks`.

`workloads` says what is run, `runner` in what order, `trial` how it is timed, and `targets` which
ratios tsf aims for.
"""
