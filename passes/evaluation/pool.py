"""All the inputs that a build runs the model on, under one numbering: the user's samples, then their variants."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from passes.evaluation.media import Medium
from passes.evaluation.variants import Variant, stand_ins, variants_of
from passes.support.picking import held_back
from passes.support.store import Sample, Samples, place_of


@dataclass(frozen=True)
class Split:
    """What each of the user's samples is for."""

    families: Sequence[Sequence[int]]  # to calibrate on; the members of one are near copies of its first
    held_out: Sequence[int]

    @classmethod
    def as_given(cls, samples: int, held_out: int) -> "Split":
        return cls([[index] for index in range(samples)], range(samples, samples + held_out))

    @classmethod
    def by_family(cls, families: Sequence[Sequence[int]]) -> "Split":
        """Whole families are held back, and are judged by their first members."""
        back = held_back(len(families))
        return cls([each for turn, each in enumerate(families) if turn not in back], [families[i][0] for i in back])

    @property
    def firsts(self) -> list[int]:
        return [family[0] for family in self.families]

    @property
    def members(self) -> list[int]:
        return sorted(index for family in self.families for index in family)


@dataclass(frozen=True, eq=False)
class Pool:
    given: Sequence[Sample]  # for calibration, as the samples were split before any was run
    given_held_out: Sequence[Sample]
    split: Split
    media: Mapping[str, Medium]  # of the inputs that are pictures or sounds
    has_variants: bool

    @cached_property
    def variants(self) -> dict[int, Variant]:
        """By index."""
        found = variants_of(self.media.values(), self.split.firsts) if self.has_variants and self.split.families else []
        return dict(enumerate(found, len(self._real)))

    @cached_property
    def samples(self) -> Samples:
        return self._followed_by(list(self.variants.values()))

    def seed(self, index: int) -> int:
        """For the random choices made on a sample. Adding near copies of the samples leaves it as it is."""
        return self._ranks.get(index, index)

    @cached_property
    def _ranks(self) -> dict[int, int]:
        return {index: rank for rank, index in enumerate([*self.split.firsts, *self.split.held_out, *self.variants])}

    def select(self, indices: Sequence[int]) -> Samples:
        return replace(self.samples, indices=indices)

    @cached_property
    def stand_ins(self) -> Samples:
        """For held-out samples, if there are none and some can be derived."""
        is_wanted = self.split.families and not self.split.held_out
        variants = stand_ins(self.media.values(), self.split.firsts) if is_wanted else []
        return self._followed_by(variants)[len(self._real) :]

    def _followed_by(self, variants: Sequence[Variant]) -> Samples:
        real = self._real

        def read(index: int) -> Sample:
            if (turn := index - len(real)) < 0:
                return real[index]
            return variants[turn].of(real[variants[turn].donor], self.media, turn)

        places = [*real.places, *(f"{real.places[each.donor]} {each.description}" for each in variants)]
        return Samples(read, places, range(len(places)))

    @cached_property
    def _real(self) -> Samples:
        entries = [(part, index) for part in (self.given, self.given_held_out) for index in range(len(part))]

        def read(index: int) -> Sample:
            part, inner = entries[index]
            return part[inner]

        return Samples(read, [place_of(*entry) for entry in entries], range(len(entries)))
