import io
import struct
import zlib

import numpy as np
import pytest
import timm
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from pixrinse.models.errors import CallerError
from pixrinse.models.images import decode
from pixrinse.models.profile import Profile

from pictures import cat, difference, save

GEOMETRY = Profile().manifest.input
WRITABLE = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF"]
SMALL = {format: save(cat().resize((48, 32)), format) for format in WRITABLE}


def see(source, format="PNG", **options):
    return decode(source if isinstance(source, bytes) else save(source, format, **options), GEOMETRY)


def refusal(content):
    with pytest.raises(CallerError) as caught:
        see(content)
    return caught.value


def test_the_geometry_is_the_classifiers_own(profile):
    config = timm.get_pretrained_cfg(profile.manifest.classifier)
    assert (GEOMETRY.size, GEOMETRY.interpolation) == (config.input_size[1], config.interpolation)
    assert GEOMETRY.resize == int(GEOMETRY.size / config.crop_pct)
    assert difference(see(cat()), cat().resize((353 * 2, 470)).crop((129, 11, 577, 459)).resize((224, 224))) < 1


def test_an_image_at_the_input_size_is_used_as_it_is():
    pixels = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    assert (see(pixels) == pixels).all()


@pytest.mark.parametrize("format", WRITABLE)
def test_each_format_shows_the_same_picture(format):
    assert difference(see(cat(), format), see(cat())) < 3


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_gives_an_upright_picture(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(save(cat(), exif=exif))))
    assert difference(see(cat(), format, exif=exif), see(upright)) < 3


def test_damaged_metadata_is_ignored():
    assert (see(cat(), exif=b"Exif\0\0nonsense", icc_profile=b"nonsense") == see(cat())).all()


@pytest.mark.parametrize(
    ("mode", "format"),
    [("RGBA", "PNG"), ("LA", "PNG"), ("P", "PNG"), ("RGBA", "GIF"), ("RGBA", "WEBP"), ("RGBA", "TIFF")],
)
def test_a_black_shape_on_a_clear_ground_lands_on_white(mode, format):
    image = Image.new("RGBA", (100, 100))
    image.paste((0, 0, 0, 255), (30, 30, 70, 70))
    pixels = see(image.convert(mode), format)
    assert (pixels[0, 0].min(), pixels[112, 112].max()) == (255, 0)


@pytest.mark.parametrize(
    ("dtype", "white", "format"),
    [("<u2", 65535, "PNG"), ("<u2", 65535, "TIFF"), (">u2", 65535, "TIFF"), ("f4", 1, "TIFF")],
)
def test_deep_grey_is_scaled_not_clipped(dtype, white, format):
    grey = cat().convert("L")
    assert difference(see((np.asarray(grey) / 255 * white).astype(dtype), format), see(grey)) < 0.1


def test_samples_of_unknown_range_are_refused():
    assert refusal(save(np.full((8, 8), 300, np.float32), "TIFF")).code == "ambiguous_range"


@pytest.mark.parametrize(("mode", "format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("YCbCr", "TIFF"), ("LAB", "TIFF")])
def test_other_colour_spaces_become_srgb(mode, format):
    assert difference(see(cat().convert(mode), format), see(cat())) < 3


def test_an_icc_profile_is_honoured():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    assert difference(see(np.asarray(cat())[..., ::-1], icc_profile=swapped), see(cat())) < 1


@pytest.mark.parametrize("format", ["MPO", "GIF", "PNG", "WEBP", "TIFF"])
def test_the_first_frame_is_used(format):
    assert difference(see(cat(), format, save_all=True, append_images=[ImageOps.invert(cat())]), see(cat())) < 3


@pytest.mark.parametrize("size", [(1, 1), (1, 10_000), (10_000, 1), (223, 225)])
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_extreme_shapes(size, format):
    assert difference(see(Image.new("RGB", size, (200, 30, 30)), format), np.full((224, 224, 3), (200, 30, 30))) < 2


def test_a_large_picture_with_transparency_is_seen_as_its_opaque_copy():
    large = cat().resize((3205, 2111))
    clear = large.convert("RGBA")
    clear.paste((0, 0, 0, 0), (0, 1000, 1500, 2111))
    large.paste("white", (0, 1000, 1500, 2111))
    assert difference(see(clear, "TIFF"), see(large, "TIFF")) < 0.5


def test_a_200_megapixel_jpeg_is_ordinary():
    small = cat().convert("L").resize((408, 306))
    assert difference(see(small.resize((16_320, 12_240), Image.Resampling.NEAREST), "JPEG"), see(small)) < 3


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [(12_000, 12_000), (60_000, 60_000), (1, 2_000_000)])
def test_too_many_pixels_are_refused_from_the_header(size):
    png = bytearray(SMALL["PNG"])
    png[16:24] = struct.pack(">II", *size)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    assert refusal(bytes(png)).code == "too_many_pixels"


@pytest.mark.parametrize("format", WRITABLE)
@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_a_truncated_file_is_named(format, share):
    content = save(cat(), format)
    assert str(refusal(content[: int(len(content) * share)])) == f"The {format} file is truncated or corrupt."


@pytest.mark.parametrize("format", ["EPS", "PPM", "ICO", "TGA"])
def test_formats_outside_the_list_are_refused(format):
    assert refusal(save(cat(), format)).code == "unsupported_format"


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=300)
@given(st.sampled_from(WRITABLE), st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), min_size=1, max_size=6))
def test_a_damaged_file_gives_pixels_or_a_callers_error(format, changes):
    content = bytearray(SMALL[format])
    for position, value in changes:
        content[position % len(content)] = value
    try:
        pixels = see(bytes(content))
    except CallerError as error:
        assert error.code in ("corrupt_image", "unsupported_format", "too_many_pixels", "ambiguous_range")
    else:
        assert (pixels.shape, pixels.dtype) == ((224, 224, 3), np.uint8)


@pytest.mark.parametrize(
    ("reference", "pattern", "tolerance"),
    [
        ("exif/Portrait_1.jpg", "exif/*.jpg", 3),
        ("pillow/hopper.webp", "pillow/hopper*", 6),
        ("pillow/flower.jpg", "pillow/flower.*", 3),
        ("pillow/transparent.png", "pillow/transparent.*", 3),
        ("pillow/pil_sample_rgb.jpg", "pillow/pil_sample_*", 12),
        ("heif/L_8__128x128.png", "heif/L_8*", 3),
        ("heif/RGB_8__128x128.png", "heif/RGB_8*", 3),
        ("heif/RGB_16__128x128.png", "heif/RGB_10*", 3),
        ("heif/RGBA_8__128x128.png", "heif/RGBA_8*", 3),
    ],
)
def test_real_files_of_one_picture_agree(data, reference, pattern, tolerance):
    expected = see((data / "formats" / reference).read_bytes())
    assert max(difference(see(path.read_bytes()), expected) for path in (data / "formats").glob(pattern)) < tolerance


def test_an_iphone_heic_is_turned_once_and_a_truncated_one_is_named(data):
    content = (data / "formats/heif/arrow.heic").read_bytes()
    opened = Image.open(io.BytesIO(content))
    assert opened.height > opened.width
    assert difference(see(content), see(opened.reduce(4), icc_profile=opened.info["icc_profile"])) < 2
    assert refusal(content[:400_000]).code == "corrupt_image"


def test_pngsuite(data):
    decoded = {path.stem: see(path.read_bytes()) for path in (data / "formats/pngsuite").glob("*.png")}
    assert len(decoded) > 150
    assert all((decoded[name] == decoded[name.replace("basi", "basn")]).all() for name in decoded)
    assert [name for name in decoded if name.startswith(("tb", "tp1")) and decoded[name][0, 0].min() < 255] == []
