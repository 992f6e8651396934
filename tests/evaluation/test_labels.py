import json
from dataclasses import replace
from pathlib import Path

import pytest

from dpuflow import model as m
from dpuflow.errors import InputError
from dpuflow.evaluation import read_labels
from tests.runtime.detectors import model_with, plan_for

CLASSES = ("person", "motorbike", "traffic light")
BOX = " 0.5 0.5 0.25 0.5"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())


def read(labels, images="images", classes=CLASSES, head=m.YoloxHead, shape=(1, 8, 12, 8)):
    plan = plan_for(replace(model_with(head(classes=3), [shape]), classes=classes))
    return read_labels(Path(labels), images and Path(images), plan)


def labels_of(dataset):
    return {picture.path.stem: [truth.label for truth in picture.truths] for picture in dataset.pictures}


@pytest.fixture(autouse=True)
def pictures(in_an_empty_folder):
    write({"images/a.jpg": "", "images/b.PNG": ""})


def coco(categories, used, files=("a.jpg", "b.PNG"), **changes):
    document = {
        "images": [{"id": k, "file_name": name} for k, name in enumerate(files)],
        "categories": [{"id": id_, "name": name} for id_, name in categories.items()],
        "annotations": [{"image_id": 0, "category_id": id_, "bbox": [1, 2, 3, 4], **changes} for id_ in used],
    }
    write({"val.json": "\ufeff" + json.dumps(document)})
    return "val.json"


def test_coco_classes_are_matched_by_name():
    dataset = read(
        coco({9: "Person", 4: "motorcycle", 2: "traffic_light"}, [9, 2, 4], ["val\\a.jpg", "b.PNG"])
    )
    assert labels_of(dataset) == {"a": [0, 2, 1], "b": []}
    assert (dataset.categories, dataset.notes) == ({0: 9, 1: 4, 2: 2}, [])


def test_digits_are_names_where_both_sides_have_the_same():
    assert labels_of(read(coco({1: "2", 2: "0", 3: "1"}, [1, 2]), classes=("0", "1", "2")))["a"] == [2, 0]


def test_either_side_may_know_more_classes():
    assert labels_of(read(coco({1: "traffic light"}, [1])))["a"] == [2]
    dataset = read(coco(dict(enumerate(("dog", *CLASSES))), [0, 1]))
    assert labels_of(dataset)["a"] == [0]
    assert "'dog'" in dataset.notes[0]


@pytest.mark.parametrize("parent", [{}, {0: "things"}])
def test_unnamed_classes_are_matched_by_order(parent):
    dataset = read(coco({7: "c", 2: "a", 5: "b", **parent}, [7, 2]), classes=None)
    assert labels_of(dataset)["a"] == [2, 0]
    assert "by their order" in dataset.notes[0]


@pytest.mark.parametrize(("files", "note"), [(["a.jpg"], "b.PNG"), (["a.jpg", "b.PNG", "c.jpg"], "c.jpg")])
def test_a_subset_of_pictures_is_scored_and_reported(files, note):
    assert note in read(coco({1: "person"}, [1], files)).notes[0]


@pytest.mark.parametrize(
    ("arguments", "changes", "cause"),
    [
        (({1: "persn"}, [1]), {}, "Did you mean 'person'"),
        (({1: "1", 2: "2"}, [1]), {}, "has 2 classes and the model has 3"),
        (({1: "person"}, [2]), {}, "category_id 2"),
        (({1: "person"}, []), {}, "has no object"),
        (({1: "person"}, [1], ["a.jpg", "c.jpg"]), {}, "is not for images"),
        (({1: "person"}, [1], ["x/a.jpg", "y/a.jpg"]), {}, "more than one entry"),
        (({1: "person"}, [1]), {"image_id": 5}, "image_id 5"),
        (({1: "person"}, [1]), {"bbox": [1, 2, -3, 4]}, "bbox"),
        (({1: "person"}, [1]), {"bbox": [0.1, 0.2, 0.3, 0.4]}, "in pixels"),
    ],
)
def test_coco_labels_that_would_score_wrongly_are_refused(arguments, changes, cause):
    with pytest.raises(InputError, match=cause):
        read(coco(*arguments, **changes))


def test_yolo_files_as_people_save_them():
    write({"labels/val/a.txt": f"\ufeff# a comment\r\n2.0\t{BOX} \r\n\r\n0 .375 .25 .625 .25 .5 .75"})
    dataset = read("labels")
    assert labels_of(dataset) == {"a": [2, 0], "b": []}
    assert {truth.box for truth in dataset.pictures[0].truths} == {(0.375, 0.25, 0.25, 0.5)}
    assert "b.PNG" in dataset.notes[0]


def test_a_list_of_names_beside_yolo_files_is_obeyed():
    write({"images/a.txt": "0" + BOX, "images/classes.txt": "traffic light\nperson\n"})
    assert labels_of(read("images"))["a"] == [2]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.txt": "3" + BOX}, "a.txt, line 1: has the class 3"),
        ({"a.txt": "0.5" + BOX}, "has the class 0.5"),
        ({"a.txt": "\n0 120 80 30 40"}, "line 2: coordinates"),
        ({"a.txt": "0 nan .5 .1 .1"}, "coordinates"),
        ({"a.txt": f"0{BOX} 0.9"}, "has 6 values"),
        ({"a.txt": "0 0,5 0,5 0,1 0,1"}, "0,5"),
        ({"z.txt": "0" + BOX}, "no picture has a text file"),
        ({"train/a.txt": "0" + BOX, "val/a.txt": "1" + BOX}, "several files"),
    ],
)
def test_yolo_files_that_would_score_wrongly_are_refused(files, cause):
    write({f"labels/{name}": text for name, text in files.items()})
    with pytest.raises(InputError, match=cause):
        read("labels")


@pytest.mark.parametrize(
    "text",
    [
        "val: images\nnc: 2\nnames: [motorbike, no]",
        "path: /elsewhere\nval: [images]\nnames:\n  1: no\n  0: motorbike",
        "val: ../images\nnames: [motorbike, no]",
        "val: val.txt\nnames: [motorbike, no]",
    ],
)
def test_data_yaml_gives_pictures_and_names(text):
    write(
        {"data.yaml": text, "labels/a.txt": f"0{BOX}\n1{BOX}", "val.txt": "./images/a.jpg\r\nimages/b.PNG\n"}
    )
    for images in (None, "images"):
        assert labels_of(read("data.yaml", images, ("no", "yes", "motorbike"))) == {"a": [2, 0], "b": []}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("val: images", "needs `names`"),
        ("val: images\nnc: 2\nnames: [person]", "`nc`"),
        ("val: gone\nnames: [person]", "pass --images"),
        ("names: [person", "not valid YAML"),
        ("val: images\nkpt_shape: [3, 2]\nnames: [person]", "detection data set"),
    ],
)
def test_a_broken_data_yaml_is_refused(text, cause):
    write({"data.yaml": text})
    with pytest.raises(InputError, match=cause):
        read("data.yaml", None)


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg 2\nb.PNG 0\n",
        'file,label\r\n"a.jpg","Traffic light"\r\nb.PNG,person\r\n,',
        "0;b.PNG;\n2;a.jpg;",
        "id\tfile\tClass\n7\ta.jpg\t2\n8\tb.PNG\t0",
    ],
)
def test_a_classifiers_list(text):
    write({"list.csv": text})
    assert labels_of(read("list.csv", head=m.ClassifierHead, shape=(1, 3))) == {"a": [2], "b": [0]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a.jpg 3\nb.PNG 1", "has the class 3"), ("a.jpg 1\nb 1", "line 2"), ("a.jpg dog", "'dog'")],
)
def test_a_classifiers_list_that_does_not_fit_is_refused(text, cause):
    write({"list.txt": text})
    with pytest.raises(InputError, match=cause):
        read("list.txt", head=m.ClassifierHead, shape=(1, 3))
