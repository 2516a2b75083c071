import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import OWN_CODE, SHARED, needs_shared

from aptevs_flwr import InputError
from aptevs_flwr.learning.data import datasets
from aptevs_flwr.settings import plugins
from aptevs_flwr.settings.compose import compose

IMAGES = np.random.default_rng(0).integers(0, 256, (4, 3, 32, 32), np.uint8)
LABELS = np.array([0, 0, 1, 1])


def load(overrides, split="train"):
    settings = compose([*overrides.split(), "stop.target=0.5"])
    plugins.add_code_dirs(settings.code_dirs)
    return datasets.load(settings.task, settings.data_dir, split)


def test_gzipped_idx_in_torchvisions_folders(data_dir):
    raw = Path("FashionMNIST/raw")
    raw.mkdir(parents=True)
    for path in data_dir.iterdir():
        (raw / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    data = load("data_dir=.")
    assert data.samples.tobytes() == (data_dir / "train-images-idx3-ubyte").read_bytes()[16:]
    assert isinstance(data.samples.base, np.memmap)
    assert data.inputs([0]) == pytest.approx((data.samples[:1] / 255 - 0.286) / 0.353, abs=1e-5)


@pytest.mark.parametrize(
    ("keep", "cause"), [(900, "cut off"), (2, "not an IDX"), (None, "missing")]
)
def test_a_bad_file_is_named_even_after_a_good_one_was_cached(keep, cause, data_dir):
    path = Path(shutil.copytree(data_dir, "copy"), "train-images-idx3-ubyte")
    load("data_dir=copy")
    path.write_bytes(path.read_bytes()[:keep]) if keep else path.unlink()
    with pytest.raises(InputError, match=f"train-images-idx3-ubyte is {cause}"):
        load("data_dir=copy")


def write_cifar():
    np.column_stack([LABELS, IMAGES.reshape(4, -1)]).astype("u1").tofile("data_batch_1.bin")
    return "task=cifar10 data_dir=."


def write_npz():
    np.savez("own.npz", X_train=IMAGES.transpose(0, 2, 3, 1), y_train=LABELS[:, None])
    return "task.path=own.npz"


def write_images():
    for split in ("train", "test"):
        for index, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
            Path("images", split, "ab"[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.transpose(1, 2, 0)).save(
                f"images/{split}/{'ab'[label]}/{index}.png"
            )
    return "task.path=images"


@pytest.mark.parametrize("write", [write_cifar, write_npz, write_images])
def test_every_form_gives_the_same_arrays(write):
    data = load(write())
    np.testing.assert_equal([data.samples, data.labels], [IMAGES, LABELS])


def test_an_npz_is_never_unpickled():
    np.savez("own.npz", x_train=np.array([{}], object), y_train=[0])
    with pytest.raises(InputError, match="own.npz is not a usable"):
        load("task.path=own.npz")


def test_own_code_that_reads_new_data_is_not_served_the_old():
    source = "import numpy\ndef rows(train): return [(numpy.loadtxt('row.txt'), 0)]"
    Path("reads_a_file.py").write_text(source)
    for row in ([1, 2], [3, 4]):
        np.savetxt("row.txt", row)
        assert load("task=reads_a_file.rows").samples.tolist() == [row]


@needs_shared
@pytest.mark.parametrize(
    ("task", "folder", "accuracy"), [("mnist", "mnist", 0.7), ("cifar10", "cifar10-subset", 0.22)]
)
def test_real_data_is_learned(task, folder, accuracy, run):
    given = f"task={task} data_dir={SHARED / 'data' / folder} fleet.samples=200 scheduler=fpevs"
    assert run(given).summary["accuracy"] > accuracy


@pytest.mark.parametrize("name", ["like_emnist task.split=digits", "like_svhn"])
def test_a_dataset_is_told_its_split_in_its_own_way(name):
    train, test = (load(f"{OWN_CODE} task=plugins_for_tests.{name}", s) for s in ("train", "test"))
    first = [np.random.default_rng(seed).random() for seed in (1, 0)]
    assert [train.samples[0, 0], test.samples[0, 0]] == pytest.approx(first)


def test_a_test_set_that_is_the_training_set_is_refused(run):
    with pytest.raises(InputError, match="training set and the test set are the same"):
        run(f"{OWN_CODE} task=plugins_for_tests.one_set stop.target=0.5")
