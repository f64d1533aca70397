"""Random tables in random dialects, encodings and layouts are read back, or are ambiguous."""

import csv
import io
import json
import random

import numpy as np

from pll_jax import InputError
from pll_jax.reading.files import read_file
from pll_jax.reading.layout import Layout

VOCABULARIES = [
    ("cp1252", ["crow", "mésange", "Kuckuck", "great tit", "Grünfink"]),
    ("cp1251", ["ворона", "синица", "кукушка", "сорока", "воробей"]),
    ("shift_jis", ["からす", "スズメ", "鳩", "鷹", "つばめ"]),
    ("ascii", ["0", "1", "2", "10", "11"]),
]
SPELLINGS = ["|".join, "; ".join, ", ".join, str, lambda s: json.dumps(s, ensure_ascii=False)]


def label_columns(rng, names, mask):
    sets = [[name for name, is_in in zip(names, row, strict=True) if is_in] for row in mask]
    yes, no = rng.choice([("1", "0"), ("x", ""), ("TRUE", "FALSE")])
    width, spell = max(map(len, sets)), rng.choice(SPELLINGS)
    padded = [[*labels, *[""] * width] for labels in sets]
    return rng.choice(
        [
            {"candidates": list(map(spell, sets))},
            {f"label_{n}": np.where(c, yes, no) for n, c in zip(names, mask.T, strict=True)},
            {f"votes_{n}": c * rng.randint(2, 5) for n, c in zip(names, mask.T, strict=True)},
            {f"candidate_{at + 1}": [row[at] for row in padded] for at in range(width)},
            {f"rater{at + 1}": [row[at] for row in padded] for at in range(width)},
        ]
    )


def read_back(seed, path):
    """Returns whether the table was read. It is then checked."""
    rng, arrays = random.Random(seed), np.random.default_rng(seed)
    encoding, names = rng.choice(VOCABULARIES)
    names, rows = rng.sample(names, rng.randint(3, 5)), rng.choice([12, 40, 300])
    eye = np.eye(len(names), dtype=bool)
    mask = (arrays.random((rows, len(names))) < 0.25) | eye[np.arange(rows) % len(names)]
    mask[0, :2] = True
    digits, delimiter = rng.choice([1, 2, 3, 6]), rng.choice(",;\t|")
    values = arrays.normal(0, rng.choice([1, 50, 5000]), (rows, rng.randint(1, 5))).round(digits)
    values[arrays.random(values.shape) < 0.05] = np.nan
    mark, gap = rng.choice(".,"), rng.choice(["", "NA", "NaN"])
    features = {
        f"x{at}": [f"{x:.{digits}f}".replace(".", mark).replace("nan", gap) for x in column]
        for at, column in enumerate(values.T)
    }
    parts = [features, label_columns(rng, names, mask)]
    columns = {"id": [f"r{row}" for row in range(rows)]} | parts.pop(rng.randint(0, 1)) | parts[0]
    text = io.StringIO()
    text.write(rng.choice(["", "", "Birds of the survey\n\n", f"sep={delimiter}\n"]))
    dialect = {
        "quoting": rng.choice([csv.QUOTE_ALL, 0]),
        "lineterminator": rng.choice(["\n", "\r\n", "\r"]),
    }
    csv.writer(text, delimiter=delimiter, **dialect).writerows(
        [columns, *zip(*columns.values(), strict=True)]
    )
    path.write_bytes(text.getvalue().encode(rng.choice([encoding, "utf-8", "utf-8-sig", "utf-16"])))
    try:
        examples = read_file(path, Layout())
    except InputError as error:
        if "--decimal" in str(error) and digits == 3:
            return False
        if "--encoding" not in str(error):
            raise AssertionError(seed) from error
        examples = read_file(path, Layout(encoding=encoding, decimal=mark))
    assert sorted(examples.class_names) == sorted(names), seed
    order = [examples.class_names.index(name) for name in names]
    np.testing.assert_array_equal(examples.candidates[:, order], mask, err_msg=str(seed))
    np.testing.assert_array_equal(examples.features, values, err_msg=str(seed))
    return True


def test_a_table_is_read_back_or_is_ambiguous(tmp_path):
    assert sum(read_back(seed, tmp_path / "t.csv") for seed in range(60)) >= 54
