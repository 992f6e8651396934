import pytest

from dpuflow.errors import InputError
from dpuflow.recipes import find_recipe, parse_size, recipe_names

FILE = '[topology]\nfile = "net.onnx"\n'


@pytest.mark.parametrize("name", recipe_names())
def test_built_in_recipes_are_valid(name):
    recipe = find_recipe(name)
    assert recipe.name == name
    assert recipe.description
    assert recipe.topology.file is None or recipe.topology.file.is_file()


def test_paths_are_relative_to_the_recipe(tmp_path):
    folder = tmp_path / "modèles 1"
    folder.mkdir()
    (folder / "c.names").write_text("\ufeffnut \r\ntraffic light\r\n\r\n", encoding="utf-8")
    text = (
        'size = "64x32"\nclasses = "c.names"\n[topology]\nmodule = "src/net.py:Net"\n'
        '[weights]\nfile = "net.pth"\n[calibration]\nfolder = "calib"\n'
    )
    (folder / "mine.toml").write_text("\ufeff" + text.replace("\n", "\r\n"), encoding="utf-8")
    recipe = find_recipe(folder / "mine.toml")
    assert (recipe.name, recipe.size, recipe.classes) == ("mine", (64, 32), ("nut", "traffic light"))
    assert recipe.topology.module == (folder / "src/net.py", "Net")
    assert (recipe.weights.file, recipe.calibration.folder) == (folder / "net.pth", folder / "calib")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FILE.replace("topology", "topolgy"), "unknown key 'topolgy'. Did you mean 'topology'"),
        (FILE + "[preprocessing]\nchanels = 'rgb'", "'preprocessing.chanels'. Did you mean 'channels'"),
        (
            FILE + "[preprocessing]\nfit = 'leterbox'",
            "'preprocessing.fit' should be .*Did you mean 'letterbox'",
        ),
        (FILE + "[preprocessing]\nchannels = 'RGB'", "Did you mean 'rgb'"),
        (FILE + "[preprocessing]\nfill = 'grey'", "'preprocessing.fill' should be a valid number"),
        (FILE + "[head]\nkind = 'YOLO'", "Did you mean 'yolo'"),
        ("weights = 'a.weights'\n" + FILE, "'weights' should be a table"),
        (FILE + "[stages]\nname = 'a'", r"write \[\[stages]]"),
        ("fit = 'crop'\n" + FILE, r"belongs under \[preprocessing]"),
        (FILE + f"[weights]\nsha256 = '{'0' * 64}'", "sha256 needs the file"),
        (FILE + "[calibration]\nimages = '.'", "under the key 'folder'"),
        (FILE + "[calibration]\nimages = 'coco_train2017'", "Did you mean 'coco-train2017'"),
        (FILE + "[head]\nkind = 'yolov8'\nclases = 3", "'head.clases'. Did you mean 'classes'"),
        (FILE + "[head]\nkind = 'clasifier'", "Did you mean 'classifier'"),
        (FILE + "[head]\nclasses = 3", "'head' needs the key 'kind'"),
        (FILE + "[head]\nkind = 'yolov8'", "'head.classes' is missing"),
        (
            FILE + "[head]\nkind = 'yolo'\nclasses = 1\n[[head.scales]]\nancors = [[1, 2]]",
            r"'head.scales\[0\].ancors'. Did you mean 'anchors'",
        ),
        (FILE + "size = '64x64'", "'topology.size'.*above the first table"),
        (FILE + "builder = 'x'", "exactly one of"),
        (FILE + "[weights]\nurls = ['https://example.org/w']", "need the sha256"),
        (FILE + "[weights]\nurls = ['file:///w']", "not an http"),
        (FILE + "[weights]\nsha256 = 'abc'", "not a SHA-256"),
        ("size = '0x4'\n" + FILE, "out of range"),
        ("classes = []\n" + FILE, "'classes'"),
        ("version = 2\nnew = 1\n" + FILE, "'version' should be 1"),
        ("[topology]\nmodule = 'net.py'", "file.py:Class"),
        ("name = '../up'\n" + FILE, "'name'"),
        ("", "'topology' is missing"),
    ],
)
def test_bad_recipes(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(InputError, match=f"r.toml: .*{message}"):
        find_recipe(tmp_path / "r.toml")


@pytest.mark.parametrize(
    ("model", "message"),
    [("yolov3tiny", "Did you mean 'yolov3-tiny'"), ("a.cfg", "no such file"), (".", "folder")],
)
def test_bad_model_arguments(model, message):
    with pytest.raises(InputError, match=message):
        find_recipe(model)


def test_sizes():
    assert [parse_size(text) for text in ("640x360", " 640 X 360", "416")] == [
        (640, 360),
        (640, 360),
        (416, 416),
    ]
    for text in ("", "x4", "4x4x3", "-4x4", "9000x4"):
        with pytest.raises(InputError, match="size"):
            parse_size(text)
