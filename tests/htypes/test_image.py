import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import tsf
from tests.support.pictures import file_of, smooth_picture
from tsf.storage import open_store

UNREADABLE = {"testorig12.jpg", "hpredict_cmyk.tiff", "rgb32f_color.tiff"}


@pytest.fixture
def images(ds):
    return ds.create_tensor("images", htype="image")


def as_pillow_reads(data):
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if picture.mode in ("P", "CMYK"):
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    return np.atleast_3d(np.asarray(picture.convert("L") if picture.mode == "1" else picture))


def test_coco_photos_go_through_s3_and_back(s3_url, samples):
    paths = sorted(samples.glob("coco/*/*.jpg"))
    with tsf.create(s3_url) as ds:
        ds.extend({"images": [tsf.read(path) for path in paths]})

    images = tsf.open(s3_url)["images"]
    assert len(images) == 8
    for row, (path, in_batch) in enumerate(zip(paths, images, strict=True)):
        assert images.tobytes(row) == path.read_bytes()
        np.testing.assert_array_equal(images[row], np.asarray(Image.open(path)), strict=True)
        np.testing.assert_array_equal(in_batch, images[row], strict=True)


@pytest.mark.parametrize("folder", ["jpeg", "exif", "png", "bmp", "gif", "webp", "tiff"])
def test_sample_files_read_as_pillow_reads_them(ds, images, samples, folder):
    for path in sorted((samples / folder).iterdir()):
        if path.name in UNREADABLE:
            with pytest.raises(tsf.DecodeError, match=path.name):
                ds.append({"images": tsf.read(path)})
            continue
        ds.append({"images": tsf.read(path)})
        found, expected = images[-1], as_pillow_reads(path.read_bytes())
        assert images[-1:].shapes() == [found.shape], path
        if found.dtype != expected.dtype:  # Pillow cuts 16-bit colour to its high bytes.
            assert found.dtype == np.uint16, path
            if "RGBa" in path.name:  # Dividing alpha out magnifies what Pillow has cut.
                assert (
                    np.abs((found >> 8) - expected.astype(int))[expected[:, :, 3] > 127].max() < 4
                )
                continue
            found = found[:, :, [0, 0, 0, 1]] if found.shape[2] == 2 else found
            found = found >> 8
        np.testing.assert_array_equal(found, expected, err_msg=path.name)


@pytest.mark.parametrize("compression", [None, "png", "webp", "none"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_arrays_are_stored_losslessly(ds, compression, dtype):
    rng = np.random.default_rng(0)
    shapes = [(5, 7, 3), (5, 7, 1), (5, 7, 4), (5, 7, 2), (1, 1, 3), (4, 4, 9), (0, 3, 3)]
    arrays = [rng.integers(0, np.iinfo(dtype).max, shape, dtype) for shape in shapes]
    ds.create_tensor("images", htype="image", sample_compression=compression)
    ds.extend({"images": [*arrays, arrays[1][:, :, 0]]})

    for found, expected in zip(ds["images"], [*arrays, arrays[1]], strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_jpeg_compression_applies_to_arrays_and_never_to_files(ds):
    picture = smooth_picture(40, 60)
    ds.create_tensor("images", htype="image", sample_compression="jpg")
    ds.extend({"images": [picture, tsf.read(file_of(picture, "PNG"))]})

    assert Image.open(io.BytesIO(ds["images"].tobytes(0))).format == "JPEG"
    assert np.abs(ds["images"][0].astype(int) - picture).mean() < 3
    assert ds["images"].tobytes(1) == file_of(picture, "PNG")
    with pytest.raises(tsf.SchemaError, match="JPEG cannot hold"):
        ds.append({"images": smooth_picture(4, 4, channels=4)})


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_path_bytes_and_pil_agree_on_what_is_upright(
    ds, images, tmp_path, file_format, orientation
):
    data = file_of(smooth_picture(20, 30), file_format, orientation)
    (tmp_path / "photo.dat").write_bytes(data)
    given = [tsf.read(tmp_path / "photo.dat"), tsf.read(data), Image.open(io.BytesIO(data))]
    ds.extend({"images": given})

    assert images.shape == ((3, 30, 20, 3) if orientation > 4 else (3, 20, 30, 3))
    for found in images:
        np.testing.assert_array_equal(found, as_pillow_reads(data))


def test_a_gray_jpeg_keeps_its_bytes_and_has_one_channel(ds, images):
    data = file_of(smooth_picture(8, 9, channels=1))
    ds.append({"images": tsf.read(data)})
    assert (images.tobytes(0), images[0].shape) == (data, (8, 9, 1))


def test_odd_exif_does_no_harm(ds, images):
    exif = Image.Exif()
    exif[0x010F], exif[0x0112] = "Caméra".encode("latin-1"), 6
    for blob in (exif.tobytes(), b"Exif\0\0", b"Exif\0\0II*\0\xff\xff\xff\xff"):
        ds.append({"images": tsf.read(file_of(smooth_picture(8, 9), exif=blob))})
    assert [value.shape for value in images] == [(9, 8, 3), (8, 9, 3), (8, 9, 3)]


def test_depths_mix_unless_a_dtype_is_declared(ds, images):
    deep = np.full((2, 2), 60_000, np.uint16)
    ds.extend({"images": [np.full((2, 2), 7), tsf.read(file_of(deep, "PNG"))]})
    assert [value.dtype for value in images] == [np.uint8, np.uint16]
    assert images.numpy()[:, 0, 0, 0].tolist() == [7, 60_000]

    ds.create_tensor("shallow", htype="image", dtype="uint8")
    for value in (deep, tsf.read(file_of(deep, "PNG"))):
        with pytest.raises(tsf.SchemaError):
            ds["shallow"][0] = value


def test_float_pictures_need_a_declared_dtype(ds, images):
    picture = np.random.default_rng(0).random((4, 4, 3), np.float32)
    with pytest.raises(tsf.SchemaError, match="declare a dtype"):
        ds.append({"images": picture})
    ds.create_tensor("floats", htype="image", dtype="float32")
    ds.append({"images": None, "floats": picture})
    np.testing.assert_array_equal(ds["floats"][0], picture, strict=True)


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (tsf.read(b"<html>Not found</html>"), tsf.DecodeError),
        (tsf.read(b""), tsf.DecodeError),
        (tsf.read(file_of(smooth_picture(8, 8))[:30]), tsf.DecodeError),
        (tsf.read(file_of(smooth_picture(8, 8), "PNG")[:20]), tsf.DecodeError),
        ("photo.jpg", tsf.SchemaError),
        (np.zeros(5, np.uint8), tsf.ShapeError),
    ],
)
def test_what_is_no_picture_is_refused(ds, images, value, error):
    with pytest.raises(error, match="tensor 'images', row 0"):
        ds.append({"images": value})


def test_a_tiff_that_would_decode_to_other_numbers_is_refused(ds, images):
    signed = file_of(Image.new("L", (2, 2), 251), "TIFF", tiffinfo={339: 2})
    four_bands = file_of(Image.new("RGBX", (2, 2)), "TIFF")
    for data in (signed, four_bands):
        with pytest.raises(tsf.DecodeError, match="TIFF files are not supported"):
            ds.append({"images": tsf.read(data)})


def test_a_header_past_the_pixel_limit_is_refused(ds, images):
    data = bytearray(file_of(smooth_picture(8, 8)))
    at = data.index(b"\xff\xc0") + 5
    data[at : at + 4] = b"\xff\x00\xff\x00"
    with pytest.raises(tsf.DecodeError, match="over the limit"):
        ds.append({"images": tsf.read(data)})


@pytest.mark.parametrize("file_format", ["JPEG", "PNG"])
def test_a_file_cut_in_half_raises_when_decoded(ds, images, file_format):
    data = file_of(smooth_picture(200, 200), file_format)
    ds.extend({"images": [tsf.read(data), tsf.read(data[: len(data) // 2])]})
    for read in (lambda: images[1], images.numpy, lambda: ds[1]):
        with pytest.raises(tsf.DecodeError, match="tensor 'images', row 1"):
            read()


def test_read_takes_a_url_and_names_a_missing_file(url):
    open_store(url).put("a.png", file_of(smooth_picture(4, 4), "PNG"))
    assert tsf.read(f"{url}/a.png").format == "png"
    with pytest.raises(FileNotFoundError, match=r"b\.png"):
        tsf.read(f"{url}/b.png")
