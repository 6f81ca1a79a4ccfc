"""Tiny models that provoke known faults of compilers. `python -m tests.cases DIR` writes them out."""

from tests.cases import control_flow, exact_values, hidden_damage, ordinary, other_domains, sizes

CASES = ordinary.suite.cases  # standard operators, in layers that all suit int8
FIELD_CASES = {  # what published models add to that
    name: case
    for theme in (hidden_damage, other_domains, control_flow, sizes, exact_values)
    for name, case in theme.suite.cases.items()
}
ALL_CASES = CASES | FIELD_CASES
