"""The demo, run as a user runs it."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

DEMO = Path(__file__).parent.parent / "examples" / "demo.py"
RED, BLUE = (200, 40, 40), (40, 40, 200)


def run_demo(*args):
    return subprocess.run([sys.executable, DEMO, *args], capture_output=True, text=True)


def accuracy(result):
    assert result.returncode == 0, result.stderr
    return float(re.search(r"Held-out accuracy: ([\d.]+)%", result.stdout)[1])


def save_photos(folder, colour, names):
    """Noisy pictures of one colour, each of its own size."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for name in names:
        noise = rng.integers(-40, 40, size=(*rng.integers(50, 120, size=2), 3))
        Image.fromarray((noise + colour).astype(np.uint8)).save(folder / name)


def test_learns_digits_from_the_first_version():
    result = run_demo()

    assert accuracy(result) >= 90
    assert "Row 0 on the branch: 1" in result.stdout
    assert "Row 0 back at the first version: 0" in result.stdout
    assert "samples a second" in result.stdout


def test_learns_an_untidy_folder_and_names_what_it_skips(tmp_path):
    folder = tmp_path / "my photos"
    save_photos(folder / "red", RED, ["a.jpg", "b.JPG", "c.png", "d.JPEG"])
    save_photos(folder / "blue", BLUE, ["a.jpg", "b.PNG"])
    save_photos(folder / "blue" / "last year", BLUE, ["a.jpg", "b.jpg"])
    clutter = [".DS_Store", "notes.txt", "red/._a.jpg", "red/Thumbs.db", "blue/fake.jpg"]
    for name in clutter:
        (folder / name).write_text("not an image")

    result = run_demo(folder)

    assert accuracy(result) == 100
    assert "Committed 8 images" in result.stdout
    assert f"Files skipped: {len(clutter)}" in result.stdout
    assert all(name in result.stdout for name in clutter)


@pytest.mark.parametrize(
    ("folder", "message"),
    [("missing", "is not a folder"), ("empty", "No photos"), ("one class", "two classes")],
)
def test_explains_a_folder_that_it_cannot_use(tmp_path, folder, message):
    (tmp_path / "empty").mkdir()
    save_photos(tmp_path / "one class" / "red", RED, ["a.jpg", "b.jpg"])

    result = run_demo(tmp_path / folder)

    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr
