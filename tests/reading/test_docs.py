import re
import shlex

from subzarr.infra.synthetic import write_tiles
from subzarr.layout.format.profiles import load_profile
from tests.helpers import ROOT, build


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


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


def test_the_example_profile_loads(tmp_path):
    (tmp_path / "a.toml").write_text(*blocks("storage.md", "toml"))
    assert len(load_profile(tmp_path / "a.toml").rules) == 2


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\(([^)#:]+)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / path
            assert target.exists(), (page, path)
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower()
