"""The cases that do not pass yet, and in which precisions. Their tests must fail until they are struck off here."""

BOTH = ("float32", "int8")

PENDING = {
    # other_domains.py
    # control_flow.py
    # sizes.py
    # exact_values.py
}
