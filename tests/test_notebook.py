import re

import nbclient
import nbformat

from tests.helpers import ROOT


def test_the_notebook_runs_on_digits(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / "causalpll.ipynb", as_version=4)
    (parameters,) = [
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())
    ]
    parameters.source += f"\nDATASET, TAU, FOLDER = 'digits', 8, {str(tmp_path / 'my runs')!r}"
    nbclient.execute(notebook, cwd=tmp_path)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    text = "".join(output.get("text", "") for output in outputs)
    assert re.search(r"Devices: \[\w+Device", text)
    for title in ("Test accuracy", "Linear classifier"):
        assert float(re.search(rf"{title}: +([\d.]+)%", text)[1]) > 85
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 3
    assert any(tmp_path.glob("my runs/*/checkpoint/36"))
