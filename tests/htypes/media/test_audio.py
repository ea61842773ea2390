import io

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

import tsf
from tests.support.media import heard, hiss, movie, recording, scene

CROPS = [np.s_[1000:5000], np.s_[-1], np.s_[-300:], np.s_[::7], np.s_[9000:10:-3], np.s_[5:5]]
ID3_TAG = b"ID3\x04\0\0\0\0\x27\x08" + bytes(5000)


def rates(ds):
    return [ds["sound"].sample_rate(row) for row in range(len(ds))]


def check(ds, data, expected):
    ds.append({"sound": tsf.read(data)})
    sound = ds["sound"]
    assert (sound.htype, sound.shapes(), sound.tobytes(0)) == ("audio", [expected.shape], data)
    assert_array_equal(sound[0], expected, strict=True)
    for crop in [*CROPS, [len(expected) - 1, 2, 2]]:
        assert_array_equal(sound[0, crop], expected[crop], strict=True)
    assert sound[0, 17, 1] == expected[17, 1]


@pytest.mark.parametrize(
    ("format", "subtype", "dtype"),
    [
        ("WAV", "PCM_U8", "float32"),
        ("WAV", "PCM_16", "float32"),
        ("WAV", "PCM_24", "float32"),
        ("WAV", "PCM_32", "float64"),
        ("WAV", "FLOAT", "float32"),
        ("WAV", "DOUBLE", "float64"),
        ("WAV", "ULAW", "float32"),
        ("RF64", "PCM_16", "float32"),
        ("FLAC", "PCM_16", "float32"),
        ("FLAC", "PCM_24", "float32"),
        ("AIFF", "PCM_16", "float32"),
        ("AU", "PCM_16", "float32"),
        ("CAF", "PCM_16", "float32"),
        ("NIST", "PCM_16", "float32"),
    ],
)
def test_lossless_files_keep_every_bit(ds, format, subtype, dtype):
    data = recording(np.random.default_rng(0).uniform(-1, 1, (100_000, 2)), 8000, format, subtype)
    exact, _ = soundfile.read(io.BytesIO(data), dtype="float64")
    assert_array_equal(exact.astype(dtype), exact)
    check(ds, data, exact.astype(dtype))
    assert rates(ds) == [8000]


@pytest.mark.parametrize(("format", "subtype"), [("MP3", None), ("OGG", "VORBIS"), ("OGG", "OPUS")])
def test_lossy_files_have_their_true_length_and_exact_crops(ds, format, subtype):
    data = recording(hiss(30_001), 48000, format, subtype)
    check(ds, data, heard(data))
    assert ds["sound"].shape == (1, 30_001, 2)
    assert rates(ds) == [48000]


def test_a_flac_file_with_no_total(ds):
    data = bytearray(recording(hiss(20_000), format="FLAC"))
    data[21] &= 0xF0
    data[22:26] = bytes(4)
    check(ds, bytes(data), (hiss(20_000) / 32768).astype(np.float32))


@pytest.mark.parametrize("size", [bytes(4), b"\xff" * 4])
def test_a_wav_file_that_was_never_finished(ds, size):
    data = recording(hiss(20_000))
    data = data[:4] + size + data[8:40] + size + data[44:]
    check(ds, data, (hiss(20_000) / 32768).astype(np.float32))


@pytest.mark.parametrize("format", ["MP3", "FLAC"])
def test_tags_around_the_sound_change_nothing(ds, format):
    data = recording(hiss(100_000), format=format)
    after = b"LYRICSBEGIN" + b"la " * 100 if format == "MP3" else b""
    assert tsf.read(ID3_TAG + data).format == format.lower()
    check(ds, ID3_TAG + data + after, heard(data))


@pytest.mark.parametrize(("format", "most_reads"), [("WAV", 2), ("FLAC", 6), (None, 2)])
def test_a_crop_fetches_little_more_than_its_frames(local_url, spy, format, most_reads):
    samples = (hiss(2_000_000) / 32768).astype(np.float32)
    with tsf.create(local_url) as ds:
        ds.create_tensor("sound", htype="audio")
        ds.append({"sound": recording(hiss(2_000_000), format=format) if format else samples})
    sound = tsf.open(local_url)["sound"]
    size = len(sound.tobytes(0))
    spy.reset()
    assert_array_equal(sound[0, 1_200_000:1_280_000], samples[1_200_000:1_280_000])
    reads = spy.of("read_into")
    assert len(reads) <= most_reads
    assert sum(read.bytes for read in reads) < 0.15 * size


def test_arrays_are_lossless_and_have_the_tensors_rate(ds):
    arrays = [hiss(50), np.array([np.pi, 1e300]), np.zeros((0, 2), np.float32)]
    ds.create_tensor("sound", htype="audio", sample_rate=np.int64(8000))
    ds.extend({"sound": arrays})
    assert_array_equal(ds["sound"][0], arrays[0], strict=True)
    assert_array_equal(ds["sound"][1], arrays[1][:, None], strict=True)
    assert ds["sound"].shapes()[2] == ds["sound"][2].shape == (0, 2)
    assert rates(ds) == [8000] * 3
    with pytest.raises(tsf.SchemaError, match="rate is 16000; the tensor's is 8000"):
        ds.append({"sound": tsf.read(recording(hiss(10)))})
    with pytest.raises(tsf.ShapeError, match="Transpose"):
        ds.append({"sound": hiss(16000).T})


def test_a_declared_integer_dtype_gives_the_files_own_numbers(ds):
    ds.create_tensor("sound", htype="audio", dtype="int16")
    check(ds, recording(hiss(10_000), format="FLAC"), hiss(10_000))
    with pytest.raises(tsf.SchemaError, match="more detail than int16"):
        ds.append({"sound": tsf.read(recording(hiss(99) / 1e5, subtype="PCM_24"))})


def test_bad_files_and_options_are_refused(ds):
    ds.create_tensor("sound", htype="audio")
    flac = recording(hiss(20_000), format="FLAC")
    for data in (flac[: len(flac) // 2], flac[:20], b"RIFF\0\0\0\0WAVE", ID3_TAG, movie(scene(2))):
        with pytest.raises(tsf.DecodeError):
            ds.append({"sound": tsf.read(data)})
    for options in ({"sample_rate": 0}, {"shape": (9,)}, {"sample_compression": "png"}):
        with pytest.raises(tsf.SchemaError):
            ds.create_tensor("other", htype="audio", **options)
    assert len(ds) == 0


def test_text_is_not_taken_for_sound_or_video():
    texts = [b"ID3 tags", "hello".encode("utf-16"), b"The free world", b"G" * 999]
    assert [tsf.read(text).format for text in texts] == [None] * 4


def test_the_sample_files(ds, samples):
    paths = sorted(path for kind in ("wav", "flac", "mp3") for path in (samples / kind).iterdir())
    ds.extend({"sound": list(map(tsf.read, paths))})
    assert rates(ds) == [soundfile.info(path).samplerate for path in paths]
    for row, path in enumerate(paths):
        sound = ds["sound"][row]
        if "no total" in path.name:
            expected = heard(path.read_bytes())
        else:
            expected, _ = soundfile.read(path, always_2d=True)
        assert sound.shape == expected.shape == ds["sound"].shapes()[row]
        assert_allclose(sound, expected, rtol=0, atol=1e-5 if path.suffix == ".mp3" else 0)
        middle = slice(len(sound) // 2, len(sound) // 2 + 1000)
        assert_array_equal(ds["sound"][row, middle], sound[middle])
