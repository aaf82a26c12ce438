"""Writing to an existing file never loses the other objects in it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import uproot
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL

import zfit_relkde as rk


def test_histogram_does_not_overwrite_a_file_of_another_format(tmp_path):
    path = tmp_path / "notes.root"
    path.write_text("not ROOT")
    with pytest.raises(ValueError, match="Cannot read"):
        rk.save_hist(rk.UniformPDF(obs=UNIT_INTERVAL), f"{path}:flat")
    assert path.read_text() == "not ROOT"


@pytest.mark.parametrize("name", ["h", "maps/h"])
@pytest.mark.parametrize("other_names", [[], ["note"]])
def test_saving_replaces_all_cycles_of_the_histogram(tmp_path, name, other_names):
    path = tmp_path / "a.root"
    with uproot.recreate(path) as file:
        file.update(dict.fromkeys(other_names, "text"))
        for _ in range(2):
            file[name] = np.histogram([0.5])
    for formula in ("x", "1 - x"):
        rk.save_hist(rk.FormulaPDF(formula, obs=UNIT_INTERVAL), f"{path}:{name}", bins=2)
    with uproot.open(path) as file:
        keys = file.keys()
        stored_names = [key.partition(";")[0] for key in keys if key != "maps;1"]
        assert sorted(stored_names) == sorted([name, *other_names])
        assert_allclose(file[name].values(), [0.75, 0.25])


def test_no_writer_destroys_or_hides_a_tree(tmp_path):
    path = tmp_path / "a.root"
    pdf = rk.FormulaPDF("1 + x", obs=UNIT_INTERVAL)
    with uproot.recreate(path) as file:
        file.mktree("dir/events", {"x": "f8"}).extend({"x": np.full(9, 0.5)})
    for name in ("dir", "dir/events", "dir/events/h"):
        with pytest.raises(FileExistsError, match="would hide or replace"):
            rk.save_hist(pdf, f"{path}:{name}")
    with pytest.raises(FileExistsError, match="is a ROOT file"):
        rk.save(pdf, path)
    rk.save_meerkat(rk.UniformPDF(obs=UNIT_INTERVAL), path)
    rk.save_meerkat(pdf, path)
    assert len(uproot.open(path).keys()) == 4
    assert UNIT_INTERVAL.data(f"{path}:dir/events").num_entries == 9
    assert_allclose(rk.load_meerkat(path, obs=UNIT_INTERVAL).pdf([0.2]), 0.8, rtol=1e-6)
    assert list(tmp_path.iterdir()) == [path]


def test_concurrent_writers_lose_no_histogram(tmp_path):
    pdf = rk.UniformPDF(obs=UNIT_INTERVAL)
    path = tmp_path / "a.root"

    def save_histogram(index):
        rk.save_hist(pdf, f"{path}:h{index}", bins=20)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save_histogram, range(12)))
    assert len(uproot.open(path).keys()) == 12
