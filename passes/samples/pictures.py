"""From picture files to pixels, and from pixels to the model's input."""

import math
import threading
import warnings
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ir import Array, UserError
from ir.tensors import CODE, FLOAT
from passes.config import settings as config
from passes.samples.slots import Axis, Slot, changed_values

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm"}
LETTERBOX_FILL = 114
LARGE_PIXELS = 1 << 24  # 64 MB once decoded; beyond that, one picture is read at a time, and shrunk a band at a time
BAND_ROWS = 16  # of the shrunk picture
_CHANNEL_COUNTS = {None: (3, 1), "gray": (1,), "rgb": (3,), "bgr": (3,)}  # by `color`, the likelier first
_one_large_picture = threading.Lock()
warnings.filterwarnings("ignore", module=r"PIL\.")  # odd metadata, which does not touch the pixels


@dataclass(frozen=True)
class PictureInput:
    """An input that takes pictures. Its pixels are uint8 [batch, height, width, channels], in the order of `color`."""

    slot: Slot
    settings: config.Image

    @cached_property
    def layout(self) -> str:
        """A letter for each of the input's axes."""
        axes, wanted = self.slot.axes or (), self.settings.layout
        counts = _CHANNEL_COUNTS[self.settings.color]
        layouts = [each for each in ("nchw", "nhwc", "chw", "hwc") if len(each) == len(axes)]
        layouts = [each for each in layouts if wanted is None or wanted.endswith(each)]
        for size in (*counts, None):  # None: the channels are symbolic
            for layout in layouts:
                if axes[layout.index("c")].size == size and (size or len(axes) == 4):
                    return layout
        if len(axes) in (2, 3) and 1 in counts and min(axis.high or 2 for axis in axes[-2:]) > 1:
            return "nhw"[-len(axes) :]
        cause = f"{self.slot}, which cannot hold {self.settings.color or 'rgb or gray'} pictures"
        cure = "Correct `image.color` and `image.layout`, or give arrays as samples."
        raise UserError(cause, place="image", cure=cure)

    @cached_property
    def channels(self) -> int:
        channels = self._axis("c").size or (1 if self.settings.color == "gray" else 3)
        for key in ("mean", "std"):
            if (count := len(getattr(self.settings, key))) not in (1, channels):
                cause = f"it has {count} numbers, but the pictures have {channels} channels"
                raise UserError(cause, place=f"image.{key}", cure="Give one number, or one for each channel.")
        return channels

    @cached_property
    def pixel_slot(self) -> Slot:
        return Slot(self.slot.name, CODE, (*map(self._axis, "nhw"), Axis(self.channels, self.channels)))

    @cached_property
    def affine(self) -> tuple[Array, Array]:
        """The gain and the offset of each channel. An integer input takes pixels as they are."""
        if self.slot.dtype.kind != "f":
            return np.ones(self.channels, FLOAT), np.zeros(self.channels, FLOAT)
        mean, std = (np.broadcast_to(each, self.channels) for each in (self.settings.mean, self.settings.std))
        return (self.settings.scale / std).astype(FLOAT), (-mean / std).astype(FLOAT)

    @cached_property
    def _values(self) -> tuple[Array, Array]:
        """Of each pixel, 0 to 255, in each channel: as it should be, and as the input's type holds it."""
        gain, offset = self.affine
        exact = np.arange(256.0)[:, None] * gain + offset
        with np.errstate(over="ignore"):
            return exact, exact.astype(FLOAT).astype(self.slot.dtype)

    def require_room(self, pixels: Array, place: str) -> None:
        """Refuse pixels that the input's type cannot hold, such as 200 in an int8."""
        exact, table = self._values
        for channel, changed in enumerate(changed_values(exact, table).T):
            plane = pixels[..., channel]
            if changed.any() and (found := plane[changed[plane]]).size:
                cause = f"a pixel of {found[0]} would become {table[found[0], channel]}, since {self.slot}"
                cure = "Give arrays as samples, converted as the model expects; for floats, check `image.std`."
                raise UserError(cause, place=place, cure=cure)

    def normalise(self, pixels: Array) -> Array:
        _, table = self._values
        planes = [table[:, channel].take(pixels[..., channel]) for channel in range(self.channels)]
        whole = np.stack(planes, 1 if self.layout.endswith("hw") else 3)
        return whole.reshape(self.input_shape(pixels.shape))

    def pixels_of(self, array: Array, place: str) -> Array:
        """Undo `normalise`."""
        sizes = dict(zip(self.layout, array.shape))
        order = [self.layout.index(letter) for letter in "nhwc" if letter in sizes]
        gain, offset = self.affine
        pixels = np.rint((array.transpose(order).reshape([sizes.get(letter, 1) for letter in "nhwc"]) - offset) / gain)
        if pixels.min() < 0 or pixels.max() > 255:
            cause = f"the sample stands for pixels from {pixels.min():g} to {pixels.max():g}, outside 0..255"
            raise UserError(cause, place=place, cure="Correct `image.scale`, `mean` and `std`, or give uint8 pixels.")
        return pixels.astype(CODE)

    def input_shape(self, pixel_shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(pixel_shape["nhwc".index(letter)] for letter in self.layout)

    def read(self, path: Path) -> Array:
        """The pixels of one picture, as a batch of one."""
        try:
            with Image.open(path) as picture:
                upright = self._decode(picture)
        except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
            cause = "it is no picture" if isinstance(error, Image.UnidentifiedImageError) else str(error)
            cure = "Replace the file, or take it out of the folder."
            raise UserError(f"the picture cannot be read: {cause}", place=str(path), cure=cure) from None
        except MemoryError:
            cause = "the picture is too large for the memory that is left"
            raise UserError(cause, place=str(path), cure="Scale it down, or take it out of the folder.") from None
        pixels = np.atleast_3d(np.asarray(self._resized(upright)))[None]
        pixels = pixels[..., ::-1] if self.settings.color == "bgr" else pixels
        self.require_room(pixels, str(path))
        return pixels

    def _decode(self, picture: Image.Image) -> Image.Image:
        """Upright and in 8 bits. A large picture is shrunk, but keeps twice the detail that the input can show."""
        mode, longest = "L" if self.channels == 1 else "RGB", self._longest_side_needed()
        if longest:
            picture.draft(None, (2 * longest, 2 * longest))  # large JPEGs decode far sooner at a fraction
        is_large = picture.width * picture.height > LARGE_PIXELS
        with _one_large_picture if is_large else nullcontext():
            white = _white(picture)
            ImageOps.exif_transpose(picture, in_place=True)
            if not (is_large and longest):
                return _eight_bits(picture, white, mode)
            factor = max(1, min(picture.size) // (2 * longest))
            shrunk = Image.new(mode, (math.ceil(picture.width / factor), math.ceil(picture.height / factor)))
            for top in range(0, shrunk.height, BAND_ROWS):
                band = picture.crop((0, top * factor, picture.width, min(picture.height, (top + BAND_ROWS) * factor)))
                shrunk.paste(_eight_bits(band, white, mode).reduce(factor), (0, top))
            picture.close()  # before the next large one is decoded
            return shrunk

    def _axis(self, letter: str) -> Axis:
        return dict(zip(self.layout, self.slot.axes or ())).get(letter, Axis(1, 1))

    def _longest_side_needed(self) -> int | None:
        if isinstance(self.settings.resize, int):
            return self.settings.resize
        width, height = self._axis("w").high, self._axis("h").high
        return width and height and max(width, height)

    def _frame(self, width: int, height: int) -> tuple[int, int]:
        """The input's size for a picture of this size: the picture's own, shrunk to fit, where the model allows."""
        across, down = self._axis("w"), self._axis("h")
        if isinstance(self.settings.resize, int):
            zoom = self.settings.resize / min(width, height)
        else:
            zoom = min(1, (across.high or width) / width, (down.high or height) / height)
        wanted = max(across.low, round(width * zoom)), max(down.low, round(height * zoom))
        return min(wanted[0], across.high or wanted[0]), min(wanted[1], down.high or wanted[1])

    def _resized(self, picture: Image.Image) -> Image.Image:
        resize, (width, height) = self.settings.resize, picture.size
        frame = self._frame(width, height)
        if resize == "stretch":
            return picture.resize(frame, Image.Resampling.BILINEAR)
        if resize == "letterbox":
            zoom = min(frame[0] / width, frame[1] / height)
            inner = picture.resize((round(width * zoom) or 1, round(height * zoom) or 1), Image.Resampling.BILINEAR)
            canvas = Image.new(picture.mode, frame, (LETTERBOX_FILL,) * self.channels)
            canvas.paste(inner, ((frame[0] - inner.width) // 2, (frame[1] - inner.height) // 2))
            return canvas
        if resize is None:
            zoom = max(frame[0] / width, frame[1] / height)
            scaled = [round(side * zoom) for side in picture.size]
        else:
            scaled = [side * resize // min(width, height) for side in picture.size]
            if resize < min(frame):
                cause = f"a picture whose shorter side is {resize} cannot be cropped to {frame[0]}x{frame[1]}"
                raise UserError(cause, place="image.resize", cure=f"Set it to at least {min(frame)}.")
            scaled = list(map(max, scaled, frame))
        # Scale and crop in one step, which needs the crop's box in the picture's own pixels.
        left, top = (round((side - kept) / 2) for side, kept in zip(scaled, frame))
        (right, bottom), (wide, tall) = (left + frame[0], top + frame[1]), scaled
        kept = left * width / wide, top * height / tall, right * width / wide, bottom * height / tall
        return picture.resize(frame, Image.Resampling.BILINEAR, kept)


def _white(picture: Image.Image) -> int:
    """The value of a white pixel. 32-bit formats do not say, so only those in 0..255, or floats in 0..1, are read."""
    if picture.mode.startswith("I;16") or (picture.mode, picture.format) == ("I", "PPM"):
        return 65535
    if picture.mode not in ("I", "F"):
        return 255
    values = np.asarray(picture)
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= 255:
        raise ValueError(f"its values span {low:g}..{high:g}, so white is unknown; save it in 8 or 16 unsigned bits")
    return 1 if picture.mode == "F" and high <= 1 else 255


def _eight_bits(picture: Image.Image, white: int, mode: str) -> Image.Image:
    """Alpha is dropped, as torchvision and OpenCV drop it."""
    if picture.mode.startswith(("I", "F")):  # Pillow would clip these to 255
        picture = Image.fromarray(np.rint(np.asarray(picture) * (255 / white)).astype(CODE))
    return picture.convert(mode)
