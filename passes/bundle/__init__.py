"""The last stage: lowered programs become a C library with an API, a Makefile and a manifest."""

from passes.bundle.build import load_graph, write_bundle
from passes.bundle.toolchain import Toolchain
