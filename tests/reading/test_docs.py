import re
import shlex
import subprocess

import pytest

import subzarr
from subzarr.infra.synthetic import write_tiles
from subzarr.layout.format.profiles import load_profile
from tests.cubes import saved, series, steps
from tests.helpers import ROOT, build, constant, noise, raster


def text_of(page):
    return (ROOT / "docs" / page).read_text()


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.S)


def test_the_examples_on_reading_run(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    build("subzarr-demo/synthetic.zarr", *write_tiles(tmp_path / "tiles", [(46, 10)]))
    exec("\n".join(blocks("reading.md", "python")), {})
    for line in "".join(blocks("reading.md", "sh")).splitlines():
        assert cli(*shlex.split(line)[1:]).out


def test_the_examples_in_python_run(tmp_path, monkeypatch, prefect):
    monkeypatch.chdir(tmp_path)
    write_tiles(tmp_path / "subzarr-demo/synthetic-tiles", [(46, 10)])
    exec("\n".join(blocks("python.md", "python")), {})
    assert (tmp_path / "alps.png").exists()


def run_page(page, cli):
    names = {}
    for language, text in re.findall(r"```(\w+)\n(.*?)```", text_of(page), re.S):
        for words in (shlex.split(line, True) for line in text.splitlines() * (language == "sh")):
            assert cli(*words[1:]).out if words[0] == "subzarr" else not subprocess.call(words)
        exec(text * (language == "python"), names)
    return names


def test_the_examples_on_cubes_run(tmp_path, monkeypatch, cli, prefect):
    monkeypatch.chdir(tmp_path)
    for month, days in (("02", range(55, 60)), ("03", range(60, 66))):
        saved(steps(days, name="t2m").assign(tp=steps(days)["rain"]), f"months/{month}.nc")
    for day in range(1, 6):
        constant(f"days/chirps-v2.0.2024.03.0{day}.tif", day, size=10)
    run_page("cubes.md", cli)
    assert series(subzarr.open("rain.zarr")) == [1, 2, 3, 4, 5]


def test_the_examples_on_datasets_run(tmp_path, monkeypatch, cli, prefect):
    monkeypatch.chdir(tmp_path)
    for name in ("dem", "cover", "people"):
        raster(f"{name}.tif", (noise(20, 20) // 100).astype("u1"), (10, 47, 0.2))
    run_page("datasets.md", cli)
    assert list(subzarr.open("island.zarr").datasets) == [
        "elevation",
        "people",
        "relief",
        "crowded",
    ]


def test_the_examples_on_grids_run_and_their_sizes_are_true(tmp_path, monkeypatch, cli, prefect):
    monkeypatch.chdir(tmp_path)
    constant("dem.tif", 7)
    assert run_page("grids.md", cli)["height"] == 7
    for level, *sizes in re.findall(
        r"^\| (\d+) \| (.*) \| (.*) \| (.*) \|$", text_of("grids.md"), re.M
    ):
        for grid, size in zip(
            (subzarr.IGeo7(), subzarr.Healpix(), subzarr.H3()), sizes, strict=True
        ):
            if size:
                metres = float(size.split()[0].replace(",", "")) * (1000 if "km" in size else 1)
                assert metres == pytest.approx(grid.spacing(int(level)), rel=0.02)


def test_the_example_profile_loads(tmp_path):
    (tmp_path / "a.toml").write_text(*blocks("storage.md", "toml"))
    assert len(load_profile(tmp_path / "a.toml").rules) == 2


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\(([^)#:]+)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / path
            assert target.exists(), (page, path)
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower()
