"""Fuzzes one of our own parsers, for ``make fuzz``. Anything but an InputError is a finding.

python -m tests.fuzz TARGET [libFuzzer's options]
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["pll_jax"]):
    from pll_jax._base.errors import InputError
    from pll_jax.data.sources.idx import read_idx
    from pll_jax.data.sources.labelled_text import read_labelled_text
    from pll_jax.reading.files import read_file
    from pll_jax.reading.layout import Layout
    from pll_jax.reading.survey import survey

from tests.reading.test_exports import FORMS
from tests.reading.test_sheets import SAME

_VARIABLES = "data X partial_target candidates target y class_names ids test_data test_target"
_VARIABLES += " test_candidates u_data other"


def table(path, content):
    path.write_bytes(content)
    survey(read_file(path, Layout()))


def arrays(path, content):
    """The bytes choose an archive's variables, since NumPy and SciPy parse the files themselves."""
    draw, variables = atheris.FuzzedDataProvider(content), {}
    kinds = [[0, 1], [-1, 1], [0, 1, 2], [0.5, 0, np.nan, np.inf], ["a", "a|b", "", "1"], [True]]
    while draw.remaining_bytes() and len(variables) < 6:
        name, values = draw.PickValueInList(_VARIABLES.split()), draw.PickValueInList(kinds)
        shape = [draw.PickValueInList([4, 3, 1, 0]) for _ in range(draw.ConsumeIntInRange(0, 3))]
        cells = [draw.PickValueInList(values) for _ in range(int(np.prod(shape)))]
        variables[name] = np.reshape(cells, shape)
    np.savez(output := io.BytesIO(), **variables)
    table(path, output.getvalue())


def named_sets(path, content):
    path.write_bytes(content)
    with contextlib.suppress(InputError):
        read_idx(path, ndim=3)
    read_labelled_text(path, num_features=2)


def seeds(target):
    forms = [*SAME.values(), *FORMS.values()]
    texts = [form.head(14).to_csv(index=False) if hasattr(form, "head") else form for form in forms]
    texts = [text.encode() for text in texts if isinstance(text, str)]
    records = [
        b'[{"id":1,"data":{"x":1.5},"annotations":[{"id":1,"completed_by":1,"result":[{"from_name":"a",'
        b'"value":{"choices":["b","c"]}}]}]}]'
    ]
    records += [b'{"x":[0.5,1],"s":{"a":2},"candidates":["a","b"]}\n{"x":[2,1],"candidates":"b"}']
    records += [b'{"columns":["x","label"],"data":[[1,"a"],[2,"b"]]}', b'{"x":[1,2],"label":[0,1]}']
    return {
        "csv": [text for text in texts if text[:1] not in b"[{"],
        "json": records,
        "arrays": [np.random.default_rng(seed).bytes(80) for seed in range(50)],
        "named_sets": [b"\0\0\x08\x03" + b"\0\0\0\x02" * 3 + bytes(8), b"name 1.5 2 cp\n"],
    }[target]


if __name__ == "__main__":
    target, *options = sys.argv[1:]
    parse = {"csv": table, "json": table, "arrays": arrays, "named_sets": named_sets}[target]

    def attempt(content):
        with contextlib.suppress(InputError):
            parse(Path(folder, "input.json" if target == "json" else "input"), content)

    with tempfile.TemporaryDirectory() as folder:
        (corpus := Path(folder, "corpus")).mkdir()
        for number, seed in enumerate(seeds(target)):
            (corpus / str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], str(corpus), "-timeout=20", *options], attempt)
        atheris.Fuzz()
