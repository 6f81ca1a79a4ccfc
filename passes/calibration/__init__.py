"""From a float graph and samples to a profile, and from that to a range for each tensor that will be rounded."""

from passes.calibration.measuring import calibrate, instrument, without_observers
from passes.calibration.profile import Profile
from passes.calibration.statistics import TensorStatistics
