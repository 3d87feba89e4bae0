"""No image gets another's photograph or features."""

import pytest

from rlcap import RlcapError
from rlcap.data.example import Example
from rlcap.data.locating import locate_feature_files, locate_ids, locate_images


@pytest.fixture
def located(tmp_path):
    def run(locate, ids, files):
        for file in files.split():
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file).touch()
        examples = [Example(image, image_id, []) for image, image_id in ids.items()]
        return [path and str(path.relative_to(tmp_path)) for path in locate(examples, tmp_path)]

    return run


@pytest.mark.parametrize(
    ("image", "files", "expected"),
    [
        ("train/1.jpg", "train/2.jpg val/1.jpg", None),
        ("train/1.jpg", "all/train/1.jpg all/val/1.jpg", "all/train/1.jpg"),
        ("/old/home/train/1.jpg", "train/1.jpg val/1.jpg", "train/1.jpg"),
        ("a/x/1.jpg", "all/a/x/1.jpg all/b/x/1.jpg", "all/a/x/1.jpg"),
        ("C:\\photos\\1.jpg", "all/1.jpg", "all/1.jpg"),
        ("photos/1.jpg", "photos/train/1.jpg", "photos/train/1.jpg"),
        ("12", "12.txt all/12.png", "all/12.png"),
        ("12.jpg", "12.png", None),
    ],
)
def test_photographs(image, files, expected, located):
    assert located(locate_images, {image: 0}, files) == [expected]


def test_a_bare_name_in_two_folders_is_refused(located):
    with pytest.raises(RlcapError, match="could be any of"):
        located(locate_images, {"1.jpg": 0}, "train/1.jpg val/1.jpg")


def test_a_missing_file_is_not_replaced_by_that_of_its_id(located):
    ids = {"10.jpg": 0, "11.jpg": 1, "12.jpg": 2}
    assert located(locate_feature_files, ids, "2.npy 10.npy 11.npy") == ["10.npy", "11.npy", None]


def test_files_named_by_id_are_not_taken_for_file_names(located, caplog):
    ids = {"1.jpg": 0, "900.jpg": 1, "901.jpg": 2}
    assert located(locate_feature_files, ids, "0.npy 1.npy 2.npy") == ["0.npy", "1.npy", "2.npy"]
    assert not caplog.text


def test_two_namings_that_both_fit_get_a_warning(caplog):
    examples = [Example("1.jpg", 2, []), Example("2.jpg", 1, [])]
    assert locate_ids(examples, {"1", "2"}) == ["2", "1"]
    assert "by id, but path without suffix would fit too: 1.jpg gets 2" in caplog.text


def test_features_of_a_few_among_many_images_are_found():
    examples = [Example(f"{n}.jpg", f"id{n}", []) for n in range(2000)]
    assert list(filter(None, locate_ids(examples, {"1"}))) == ["1"]


def test_an_unused_naming_may_be_ambiguous(located):
    ids, files = {"train/0.jpg": 0, "val/0.jpg": 1}, "train/0.npy val/0.npy"
    assert located(locate_feature_files, ids, files) == files.split()


def test_linked_folders_are_searched_once(tmp_path):
    for file in ("disk/1.jpg", "coco/val/2.jpg"):
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).touch()
    links = {"train": "../disk", "twice": "../disk", "dev": "val", "up": ".."}
    for name, target in links.items():
        (tmp_path / "coco" / name).symlink_to(target)
    found = locate_images([Example(f"{n}.jpg", n, []) for n in (1, 2)], tmp_path / "coco")
    assert found == [tmp_path / "coco/train/1.jpg", tmp_path / "coco/val/2.jpg"]
