"""Catches a kernel that writes beyond a region of its scratch, which another step's larger scratch would hide."""

from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from ir.dims import highest
from passes.codegen.program import ALIGNMENT, aligned
from passes.codegen.step import Step, Table


@contextmanager
def guarding_scratch():
    """Each region is followed by a guard. A step paints the guards before the kernel, and one inspects them after."""
    reserve, call, places = Step.reserve_scratch, Step.call, []

    def guarded_scratch(step, **sizes):
        starts, end = {}, 0
        for name, size in sizes.items():
            starts[name] = end
            places.append(end + aligned(highest(size)))
            end = places[-1] + ALIGNMENT
        reserve(step, end)
        return starts

    def guarded_call(step, kernel, **arguments):
        guards = {"file": Path(__file__).with_suffix(".c"), "places": Table("size_t", [*places]), "count": len(places)}
        if places:
            call(step, "canary", inspects=0, **guards)
        call(step, kernel, **arguments)
        if places and kernel != "pack_filters":  # which comes between a depthwise layer's regions and its call
            call(step, "canary", inspects=1, fault=f"{kernel} overran its scratch", **guards)
            places.clear()

    with (
        mock.patch.object(Step, "scratch", guarded_scratch),
        mock.patch.object(Step, "reserve_scratch", lambda step, size: guarded_scratch(step, whole=size)),
        mock.patch.object(Step, "call", guarded_call),
    ):
        yield
