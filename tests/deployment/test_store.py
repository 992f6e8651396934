import hashlib
import os

import pytest
from dpuflow_remote.agent import store


@pytest.mark.parametrize(
    ("kept_bytes", "free_bytes", "left"), [(99, 1e12, "abcd"), (20, 1e12, "acd"), (99, 15, "a")]
)
def test_the_oldest_unused_images_make_way(tmp_path, monkeypatch, kept_bytes, free_bytes, left):
    monkeypatch.setattr(store, "KEPT_BYTES", kept_bytes)
    monkeypatch.setattr(store, "_free_bytes", lambda folder: free_bytes)
    (folder := tmp_path / "images").mkdir()
    names = {letter: hashlib.sha256(letter.encode() * 10).hexdigest() for letter in "abcde"}
    for age, letter in enumerate("abcd"):
        (folder / names[letter]).write_text(letter * 10)
        os.utime(folder / names[letter], (age, age))
    (folder / "mine.jpg").write_text("mine")
    upload = store.Upload(folder, {names[own]: [names[own], 10] for own in "ae"}, is_package=False)
    upload.discard()
    assert upload.wanted == [names["e"]]
    assert {path.name for path in folder.iterdir()} == {"mine.jpg", *(names[own] for own in left)}
