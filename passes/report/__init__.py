"""What quantization did to a model, and holding that within a budget."""

from passes.report.budget import MeetBudget, has_budget
from passes.report.report import Report
