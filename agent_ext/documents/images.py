"""Images, upright and within what every vision model takes."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING

from ..messages import Image
from ..outputs import MAX_IMAGE_BASE64
from .document import Document, Unreadable

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

# Anthropic refuses more once a request holds many images, and OpenAI scales to 2,048 anyway.
MAX_SIDE = 2000
MAX_PIXELS = 120_000_000
_MAX_BYTES = MAX_IMAGE_BASE64 // 4 * 3


def read(path: Path) -> Document:
    import PIL.Image
    from PIL import ImageOps

    with path.open("rb") as file:
        if file.read(12)[4:] in (b"ftypheic", b"ftypheix"):
            raise Unreadable("is a HEIC image, which can't be read. Export it as JPEG or PNG.")
    PIL.Image.MAX_IMAGE_PIXELS = None  # Checked here, to name the size.
    with PIL.Image.open(path, formats=("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP", "AVIF")) as source:
        width, height = source.size
        if width * height > MAX_PIXELS:
            raise Unreadable(
                f"is too large: it has {width:,} by {height:,} pixels, and an image may have "
                f"{MAX_PIXELS:,} in all. Make a smaller copy."
            )
        photo = source.format in ("JPEG", "MPO", "AVIF")
        frames = 1 if source.format == "MPO" else getattr(source, "n_frames", 1)
        source.draft(None, (MAX_SIDE, MAX_SIDE))
        ImageOps.exif_transpose(source, in_place=True)
        picture = _plain(source)
        picture.thumbnail((MAX_SIDE, MAX_SIDE), PIL.Image.Resampling.LANCZOS)
        image = _encoded(picture, photo)
    scaled = f", scaled from {max(width, height)} on the long side" * (max(width, height) > MAX_SIDE)
    warning = f"Only the first of its {frames} frames is shown." * (frames > 1)
    return Document("image", f"{picture.width} by {picture.height} pixels{scaled}", image, warning)


def _plain(picture: "Picture") -> "Picture":
    """Eight bits a channel, and opaque: services differ in what they put behind transparent ink."""
    import PIL.Image

    if picture.mode.startswith(("I", "F")):
        picture = picture.convert("F")
        low, high = picture.getextrema()
        scale = 255 / ((high - low) or 1)  # type: ignore[operator]
        return picture.point(lambda value: (value - low) * scale).convert("L")
    if not picture.has_transparency_data:
        return picture if picture.mode in ("L", "RGB") else picture.convert("RGB")
    picture = picture.convert("RGBA")
    darkest = picture.convert("L").histogram(picture.getchannel("A"))[:224]
    backed = PIL.Image.new("RGB", picture.size, "white" if any(darkest) else "black")
    backed.paste(picture, mask=picture)
    return backed


def _encoded(picture: "Picture", photo: bool) -> Image:
    """Always anew, which leaves behind where and when a photo was taken."""
    picture.info.clear()
    for format, quality in (("PNG", 0), ("JPEG", 90), ("JPEG", 60))[photo:]:
        picture.save(data := io.BytesIO(), format, quality=quality)
        if data.tell() <= _MAX_BYTES:
            break
    return Image(f"image/{format.lower()}", base64.b64encode(data.getvalue()).decode())
