"""The embedding example, run as a user runs it."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parent.parent / "examples" / "embed_texts.py"


@pytest.fixture
def model():
    pytest.importorskip("onnxruntime")
    pytest.importorskip("tokenizers", minversion="1")
    hub = pytest.importorskip("huggingface_hub")
    for file in "tokenizer.json", "onnx/model.onnx":
        try:
            hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", file)
        except OSError as error:
            pytest.skip(f"all-MiniLM-L6-v2 cannot be downloaded: {error}")


def test_embeds_searches_and_embeds_only_the_edits_again(model):
    result = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    lines = result.stdout.splitlines()
    assert lines[0] == "Embedded 100 of 100 texts"
    assert lines[2] == "  Heavy rain floods the streets in Oslo"
    assert lines[5].endswith("; 10 stale rows")
    assert lines[6] == "Embedded 10 of 100 texts"
    assert lines[7].endswith("; 0 stale rows")
    assert lines[9] == "  A tiger escapes from the zoo in Osaka"
