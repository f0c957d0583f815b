"""The README and the manual: their examples run, their links resolve, their figures agree.

A page's examples run in order, in one namespace, in a folder that has the files they name.
"""

import ast
import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import xgboost
from clusters import open_cluster
from markdown_it import MarkdownIt
from sklearn.datasets import dump_svmlight_file

import tallyboost
from tallyboost.cli import main

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# Examples that use one of these run only where it is installed.
OTHER_TOOLS = r"\b(onnxmltools|onnxruntime|shap|treelite|xgboost)\b"


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page, *languages):
    return [token for token in tokens(page) if token.type == "fence" and token.info in languages]


def commands(block):
    lines = block.content.replace("\\\n", "").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def examples(page):
    """Each one's line and Python source. Of shell commands, those that train or predict count."""
    for block in blocks(page, "python", "sh"):
        if block.info == "python":
            yield block.map[0] + 1, block.content
            continue
        for words in commands(block):
            if words[:2] in (["tallyboost", "train"], ["tallyboost", "predict"]):
                yield block.map[0] + 1, f"shell({words[1:]})"


def needs_gpu(source):
    return bool(re.search(r"cuda\b|cupy", ast.unparse(ast.parse(source))))  # comments aside


def runs():
    for page in PAGES:
        wants = [needs_gpu(source) for _, source in examples(page)]
        for device in ["cpu"] * (not all(wants)) + ["cuda"] * any(wants):
            yield pytest.param(page, device, id=f"{page.stem}-{device}")


@pytest.fixture
def given(tmp_path, monkeypatch):
    """The names that the manual's examples assume. Their files are in the working folder."""
    monkeypatch.chdir(tmp_path)
    X = np.random.default_rng(0).normal(size=(400, 5))
    y = X[:, 0] + X[:, 1] ** 2 > 1
    frame = pd.DataFrame(X, columns=list("abcde")).assign(postcode=1000 + y, branch=7)
    for part in range(2):
        rows, labels = frame[part::2], y[part::2].astype(int)
        for folder, more in {
            "events": {"clicked": labels},
            "clicks": {"clicked": labels},
            f"sales/year={2024 + part}": {"revenue": labels, "days_open": 30},
        }.items():
            Path(folder).mkdir(parents=True, exist_ok=True)
            rows.assign(**more).to_parquet(f"{folder}/{part}.parquet", index=False)
    frame.assign(year=2025).to_parquet("new.parquet")
    for name in ("train", "valid", "new", "people"):
        frame.assign(churned=y).to_csv(f"{name}.csv", index=False)
    dump_svmlight_file(X, y, "train.txt")
    xgboost.train({"nthread": 1}, xgboost.DMatrix(X, y), 3).save_model("trained_by_xgboost.json")
    estimator = tallyboost.XGBClassifier(n_estimators=3).fit(X, y)
    return {"np": np, "xgb": tallyboost, "X": X, "y": y, "estimator": estimator, "shell": main}


@pytest.fixture
def scheduler():
    """Makes `Client()` join a cluster of one worker, rather than start one for each core."""
    with open_cluster(1) as client, dask.config.set(scheduler_address=client.scheduler.address):
        yield


@pytest.mark.parametrize(("page", "device"), list(runs()), indirect=["device"])
def test_the_examples_run(page, device, given, request, subtests):
    names = {"__name__": "__main__"} | ({} if page == README else given)
    if page.stem == "dask":
        request.getfixturevalue("scheduler")
        request.addfinalizer(lambda: "client" in names and names["client"].close())
    for line, source in examples(page):
        if device == "cpu" and needs_gpu(source):
            continue
        with subtests.test(line=line):
            for tool in re.findall(OTHER_TOOLS, source):
                names[tool] = pytest.importorskip(tool)
            if "plot_tree" in source and not shutil.which("dot"):
                pytest.skip("needs Graphviz")
            exec(compile("\n" * line + source, page, "exec"), names)


def test_the_demo_reads_digits(capsys):
    runpy.run_path(str(ROOT / "examples" / "digits.py"))
    assert float(re.search(r"reads ([\d.]+)%", capsys.readouterr().out)[1]) > 90


def test_shell_examples_name_extras_targets_and_scripts_that_exist():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    shell = "".join(block.content for page in PAGES for block in blocks(page, "sh"))
    extras = {name for names in re.findall(r"\[([\w,-]+)\]", shell) for name in names.split(",")}
    assert extras and extras <= project["optional-dependencies"].keys()
    targets = set(re.findall(r"(?m)^make (\w+)", shell))
    assert targets and targets <= set(re.findall(r"(?m)^(\w+):", (ROOT / "Makefile").read_text()))
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    scripts = re.findall(r"\b(?:benchmarks|docs|examples|tests)/[\w/]+\.py", text)
    assert scripts and not [script for script in scripts if not (ROOT / script).exists()]


def links(page):
    """The file and the anchor of each link or image that stays in the repository."""
    for child in (child for token in tokens(page) for child in token.children or ()):
        target = child.attrs.get("href") or child.attrs.get("src")
        if target and "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from headings."""
    found = tokens(page)
    titles = [found[at + 1].content for at, t in enumerate(found) if t.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    assert not set(PAGES) - {README, *(path for path, _ in links(README))}


def test_the_headline_and_the_chart_are_the_benchmarks():
    script, cure = runpy.run_path(str(ROOT / "docs" / "headline.py")), "run python docs/headline.py"
    assert script["headline"]() in README.read_text(encoding="utf-8"), cure
    assert script["chart"]() == (ROOT / "docs" / "speed.svg").read_text(encoding="utf-8"), cure
