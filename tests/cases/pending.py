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
    "range_to_longest": BOTH,
    "resize_by_input": BOTH,
    "counted_mask": BOTH,
    "empty_in_samples": BOTH,
    "squeeze_of_symbol": BOTH,
    "reused_axis_name": BOTH,
    "symbol_broadcasts": BOTH,
    "float_size_arithmetic": BOTH,
    # exact_values.py
    "input_with_default": BOTH,
}
