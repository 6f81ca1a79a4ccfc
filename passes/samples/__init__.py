"""Reading the user's samples, in every form, into the arrays that the model takes."""

from passes.samples.embed import EmbedImage
from passes.samples.loading import DeclaredSamples, Loaded, load_samples
from passes.samples.slots import Axis, make_slots, spanned_shapes
from passes.samples.sources import Source, open_source
