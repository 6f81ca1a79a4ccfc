"""From a float graph and samples to statistics, and from those to a range for each tensor that will be rounded."""

from passes.calibration.calibrate import Calibrate, Instrument
from passes.calibration.ranges import FoldRanges
from passes.calibration.statistics import Statistics, TensorStatistics
