"""What quantization did to a model, for people to read."""

from passes.report.report import write_report
