"""The cases that do not pass yet, and in which precisions. Their tests must fail until they are struck off here."""

BOTH = ("float32", "int8")

PENDING = {
    # hidden_damage.py
    "log_of_quiet": ("int8",),
    "quiet_beside_loud": ("int8",),
    "shifted_logits": ("int8",),
    "seldom_chosen": ("int8",),
    # other_domains.py
    # control_flow.py
    "loop_over_time": ("int8",),
    "bound_in_condition": ("int8",),
    # sizes.py
    # exact_values.py
}
