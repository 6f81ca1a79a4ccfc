"""Tiny models that provoke faults known from other compilers. `python -m tests.cases DIR` writes them out."""

from tests.cases.models import suite

CASES = {case.name: case for case in suite.cases}
