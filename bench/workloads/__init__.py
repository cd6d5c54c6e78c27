"""The registry: each module in this folder adds its `WORKLOADS` list to the benchmark."""

import importlib
import pkgutil

from bench.workload import Workload


def all_workloads() -> list[Workload]:
    return [
        workload
        for module in pkgutil.iter_modules(__path__)
        for workload in importlib.import_module(f"{__name__}.{module.name}").WORKLOADS
    ]
