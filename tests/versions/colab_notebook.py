"""The notebook, top to bottom, in an environment that has Colab's packages and not yet ours."""

import re
from importlib import metadata
from pathlib import Path

import nbclient
import nbformat

ROOT = Path(__file__).parents[2]
# Stands in for Colab's upload dialog.
UPLOAD = f"""
import pathlib, shutil

def upload(target_dir):
    shutil.copy(*pathlib.Path({str(ROOT / ".versions" / "dist")!r}).glob("*.whl"), target_dir)
"""


def run_all(folder):
    notebook = nbformat.read(ROOT / "notebooks" / "causalpll.ipynb", as_version=4)
    (parameters,) = [c for c in notebook.cells if "parameters" in c.metadata.get("tags", ())]
    parameters.source += f"\nDATASET, TAU, FOLDER = 'digits', 8, {str(folder)!r}"
    nbclient.execute(notebook, cwd=folder.parent)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 3
    return "".join(output.get("text", "") for output in outputs)


def test_it_installs_the_uploaded_wheel_trains_and_resumes(tmp_path):
    (tmp_path / "google" / "colab").mkdir(parents=True)
    (tmp_path / "google" / "colab" / "files.py").write_text(UPLOAD)
    (tmp_path / "google" / "colab" / "output.py").touch()  # JAX imports it on Colab.
    own_jax, drive = metadata.version("jax"), tmp_path / "My Drive"

    text = run_all(drive)
    assert "Upload the wheel" in text
    assert re.search(r"Running pll-jax \d.*\.whl", text)
    assert metadata.version("jax") == own_jax
    for title in ("Test accuracy", "Linear classifier"):
        assert float(re.search(rf"{title}: +([\d.]+)%", text)[1]) > 85

    (run,) = drive.glob("causalpll-*")
    weights = (run / "model.npz").read_bytes()
    for lost in ("model.npz", "metrics.json"):  # As if the runtime had ended before it wrote them.
        (run / lost).unlink()
    assert "causalpll: epoch" not in run_all(drive)
    assert (run / "model.npz").read_bytes() == weights
