"""The detector example, run as a user runs it."""

import re
import subprocess
import sys
from pathlib import Path

DETECTOR = Path(__file__).parent.parent / "examples" / "detector.py"


def output_of_a_step(*args):
    result = subprocess.run([sys.executable, DETECTOR, *args], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    before, after = re.search(r"step: ([\d.]+), and after: ([\d.]+)", result.stdout).groups()
    assert float(after) < float(before)
    assert int(re.search(r"8 crops holds (\d+) objects", result.stdout)[1]) > 0
    return result.stdout


def test_a_step_on_a_made_up_folder_lowers_the_loss():
    assert "Imported 16 images of 3 classes" in output_of_a_step()


def test_a_step_on_real_coco_lowers_the_loss(samples):
    assert "Imported 8 images of 80 classes" in output_of_a_step(samples / "coco")
