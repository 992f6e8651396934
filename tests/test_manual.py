"""The README and the manual: their commands run, and their options and links exist."""

import re
import shlex
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from typer.main import get_command

from dpuflow import build_model
from dpuflow.cli import app
from dpuflow.demo.pictures import write_pictures
from dpuflow.demo.showcase import DETECTOR
from tests import needs
from tests.build import networks
from tests.importers.onnx.test_decoding import with_metadata, yolov8
from tests.pose.parts import bracket

PAGES = {
    page.stem: page.read_text(encoding="utf-8")
    for page in (needs.ROOT / "README.md", *sorted(needs.ROOT.glob("docs/*.md")))
}
COMMANDS = get_command(app).commands
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)

ONLY_PARSED = re.compile(
    r"""
      \b(NAME|MODEL|MESH)\b                                                 # a synopsis
    | ^demo$                                                                # tests/demo runs it
    | mask-rcnn | pvnet | ^(eval|run)\ part\b | builds/road                 # large or trained networks
    | --max-performance | --scheduler | ^deploy.*--on | --compiler\ vitis   # a machine, or AMD's file
    """,
    re.VERBOSE,
)
STAND_INS = {
    r"(?<=^build )yolov3-tiny": "yolov3-tiny.cfg --calib val",
    r"(?<=--on )\S+|(?<=^probe )\S+": "local",
    r"(?<=^study )(small|lab.toml)": "study.toml -j 1",
    r"/tmp/": "",
    r"^synth .*": r"\g<0> --count 1",
}
TINY = (
    "[net]\nwidth=32\nheight=32\nchannels=3\n[convolutional]\nfilters=3\nsize=1\nactivation=leaky\n"
    "[maxpool]\nsize=4\nstride=4\n"
    "[convolutional]\nfilters=11\nsize=1\nactivation=linear\n[yolo]\nmask=0\nanchors=8,8\nclasses=6\nnum=1\n"
)
STUDY = 'models = "mine.cfg"\nboards = "zcu104"\ndata = {images = "val", labels = "val.json", calib = "val"}'


def commands_in(text):
    """The arguments of each `dpuflow ...` in a shell block, or in a sentence if it is more than a name."""
    found = []
    for language, block in FENCED.findall(text):
        if language in ("", "sh"):
            for name, value in re.findall(r'^(\w+)="(.*)"$', block, re.MULTILINE):
                block = block.replace(f"${name}", value)
            for name, value in re.findall(r"^for (\w+) in (\w+)", block, re.MULTILINE):
                block = block.replace(f"${name}", value)
            found += re.findall(r"(?:^ *|bin/)dpuflow (\w.*?) *(?:#.*)?$", block, re.MULTILINE)
    return found + re.findall(r"`dpuflow (\w+ [^`]+)`", FENCED.sub("", text))


def parse(command):
    name, *arguments = shlex.split(re.sub(r"\|\w+|[][]", "", command))
    COMMANDS[name].make_context(name, arguments)


def anchors_in(text):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page, text):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]*)\)", FENCED.sub("", text)):
        name, _, anchor = link.partition("#")
        path = page.parent / name if name else page
        if not path.exists() or (anchor and anchor not in anchors_in(path.read_text(encoding="utf-8"))):
            broken.append(link)
    return broken


@pytest.fixture(scope="module")
def files(cli, tmp_path_factory):
    """A tiny stand-in for each file that the manual supposes its reader to have."""
    folder = tmp_path_factory.mktemp("manual")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        shutil.copy(write_pictures(folder / "val", range(2)), "val.json")
        for name in ("pictures", "images", "more"):
            shutil.copytree("val", name)
        for name in ("street.jpg", "bench.jpg"):
            shutil.copy(min(Path("val").glob("*.jpg")), name)
        video = cv2.VideoWriter("belt.mp4", cv2.VideoWriter_fourcc(*"mp4v"), 10, (32, 32))
        video.write(np.zeros((32, 32, 3), np.uint8))
        video.release()

        Path("models").mkdir()
        weights = np.int32([0, 2, 0, 0, 0]).tobytes() + np.linspace(1, -1, 56, dtype=np.float32).tobytes()
        for stem in ("mine", "parts", "yolov3-tiny", "models/first"):
            Path(f"{stem}.cfg").write_text(TINY)
            Path(f"{stem}.weights").write_bytes(weights)
            shutil.copy(DETECTOR.with_suffix(".names"), f"{stem}.names")
        assert cli("export", "mine.cfg", "--to", "caffe", "-o", "deploy.prototxt").status == 0
        networks.saved(networks.interrupted_by_softmax(), "mine.onnx")
        onnx.save(with_metadata(yolov8()), "best.onnx")

        build = build_model("mine.cfg", "zcu104", calib="val", output="build").folder
        for name in ("builds/parts", "builds/mine-zcu104", "builds/yolov3-tiny-zcu104", "amd"):
            shutil.copytree(build, name)
        shutil.copy(build / "model.xmodel", ".")
        shutil.copy(build / "quantized.xmodel", "resnet_int.xmodel")
        shutil.copy(build / "test.npz", "in.npz")
        Path("recipe.toml").write_text('topology.file = "model.xmodel"\nhead.kind = "raw"\n[preprocessing]')
        Path("study.toml").write_text(STUDY)

        Path("results").mkdir()
        assert cli("bench", build, "--on", "local", "--images", "val", "-o", "results/one.json").status == 0
        for name in ("zcu104.json", "xavier.json"):
            shutil.copy("results/one.json", name)
    return folder


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if commands_in(text)])
def test_the_commands_of_a_page_run_in_their_order(cli, files, page, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "reader"))
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.setattr("pooch.retrieve", lambda url, *_, **__: pytest.fail(f"would download {url}"))
    for command in commands_in(PAGES[page]):
        parse(command)
    if page == "pose":
        needs.module("embreex")
        bracket().export("part.stl")
        bracket().export("valve.ply")
        Path("camera.yml").write_text("fx: 60\nfy: 60\ncx: 32\ncy: 24\nwidth: 64\nheight: 48")
    for command in commands_in(PAGES[page]):
        if ONLY_PARSED.search(command):
            continue
        for pattern, stand_in in STAND_INS.items():
            command = re.sub(pattern, stand_in, command)
        words = [
            own for word in shlex.split(command) for own in (Path().glob(word) if "*" in word else [word])
        ]
        outcome = cli(*words)
        assert outcome.status == 0, f"{command}: {outcome.stderr}"


def test_commands_are_found_wherever_they_stand():
    text = "`dpuflow eval` or `dpuflow probe a`\n```sh\nx && bin/dpuflow demo\n  dpuflow run b c  # why\n```"
    assert commands_in(text) == ["demo", "run b c", "probe a"]


def test_a_renamed_option_is_noticed():
    with pytest.raises(Exception, match="--calibration"):
        parse("build mine.cfg --calibration pictures")


def test_every_option_that_is_named_exists():
    known = {
        name
        for own in COMMANDS.values()
        for option in own.params
        for name in option.opts + option.secondary_opts
    }
    named = set(re.findall(r"`(--[a-z-]+)", "".join(PAGES.values())))
    assert named - known == {"--build-arg", "--no-adaround"}  # Docker's, and a benchmark's


def test_links_and_anchors_lead_somewhere():
    readme = needs.ROOT / "README.md"
    for page in (readme, needs.ROOT / "CHANGELOG.md", *needs.ROOT.glob("docs/*.md")):
        assert broken_links(page, page.read_text(encoding="utf-8")) == [], page.name
    assert broken_links(readme, "[a](#limits) [b](#limit) [c](docs/none.md)") == ["#limit", "docs/none.md"]
    assert [page for page in PAGES if f"(docs/{page}.md" not in PAGES["README"]] == ["README"]
