"""Layouts, groups, splits, the cache and the batches."""

import os
import shutil
from collections import Counter, defaultdict

import numpy as np
import pytest
from helpers import ct, nifti, organ, picture, read, save_picture, save_volume, shape_mask
from monai.transforms import Compose
from PIL import Image

from richseg_monai.data import SliceDataset, SliceLoader
from richseg_monai.data.cases import find_cases
from richseg_monai.data.checking import check_cases
from richseg_monai.data.fingerprint import fingerprint
from richseg_monai.data.slice_cache import SliceCache
from richseg_monai.data.splits import paper_cases, split_cases
from richseg_monai.errors import UserError
from richseg_monai.io import read_scan
from richseg_monai.transforms import ReadMaskd, ReadScand, ToSlicesd


def grouped(root, **options):
    cases, problems = find_cases(root, **options)
    return check_cases(cases, lambda case: fingerprint(read_scan(case.image)), problems, root)


def subsets_of(cases, split="default", fold=0, rule="random"):
    return dict(zip((case.image.stem for case in cases), split_cases(cases, split, fold, rule), strict=True))


@pytest.mark.parametrize(
    ("image", "masks"),
    [
        ("images/a.jpg", ["masks/a.png"]),
        ("set/images/a.jpg", ["set/labels/a.png"]),
        ("images/train/a.png", ["masks/train/a_mask.png"]),
        ("imagesTr/a_0000.png", ["labelsTr/a.png"]),
        ("benign/benign (1).png", ["benign/benign (1)_mask.png", "benign/benign (1)_mask_1.png"]),
        ("train_1.bmp", ["train_1_anno.bmp"]),
        (
            "ISBI2016_ISIC_Part1_Training_Data/ISIC_1.jpg",
            ["ISBI2016_ISIC_Part1_Training_GroundTruth/ISIC_1_Segmentation.png"],
        ),
        ("ISIC-2017_Training_Data/ISIC_1.jpg", ["ISIC-2017_Training_Part1_GroundTruth/ISIC_1_segmentation.png"]),
        ("ISIC2018_Task1-2_Training_Input/ISIC_1.jpg", ["ISIC2018_Task1_Training_GroundTruth/ISIC_1_segmentation.png"]),
    ],
)
def test_layouts(tmp_path, image, masks):
    for name in (image, *masks, "imagesTs/unlabelled.png", "ISIC-2017_Training_Data/ISIC_1_superpixels.png"):
        save_picture(tmp_path / name, picture())
    [case], problems = find_cases(tmp_path)
    assert (case.image.name, [mask.name for mask in case.masks], problems) == (image, masks, [])


def test_nnunet_channels_become_one_scan(tmp_path):
    save_volume(tmp_path / "imagesTr/a_0000.nii.gz", ct())
    save_volume(tmp_path / "imagesTr/a_0001.nii.gz", nifti(-ct()).as_reoriented([[1, -1], [0, 1], [2, 1]]))
    save_volume(tmp_path / "labelsTr/a.nii.gz", organ().astype(np.uint8))
    [case], _ = find_cases(tmp_path)
    np.testing.assert_array_equal(read_scan(case.image).voxels, [ct(), -ct()])


def test_numbered_frames_with_their_own_masks_are_not_channels(tmp_path):
    for name in ("images/clip_0000", "images/clip_0001", "masks/clip_0000", "masks/clip_0001"):
        save_picture(tmp_path / f"{name}.png", shape_mask())
    cases, problems = find_cases(tmp_path)
    assert ([case.image.stem for case in cases], problems) == (["images/clip_0000", "images/clip_0001"], [])


def test_cvc_fold_0_tests_five_whole_videos(real_data):
    subsets = subsets_of(grouped(real_data / "CVC-ClinicDB"))
    tested = {int(stem.split("/")[1]) for stem, subset in subsets.items() if subset == "test"}
    assert tested == {*range(79, 104), *range(200, 206), *range(298, 318), *range(409, 429), *range(504, 529)}


def test_real_layouts_yield_their_groups(real_data):
    busi = grouped(real_data / "samples/Dataset_BUSI_with_GT")
    group = {case.image.path.stem: case.group for case in busi}
    assert group["benign (433)"] == group["malignant (145)"] != group["benign (1)"]
    assert (
        len(paper_cases(busi, "random_without_normal"))
        == len([name for name in group if "normal" not in name])
        < len(busi)
    )
    glas = grouped(real_data / "samples/GlaS")
    assert glas[0].identities == ("patient 4",)
    assert {stem for stem, subset in subsets_of(glas, "published").items() if subset == "train"} == {
        case.image.stem for case in glas if case.image.stem.startswith("train")
    }
    assert all(case.group.startswith("patient ") for case in grouped(real_data / "samples/brain-mat"))


def test_the_authors_brain_split(real_data):
    cases, _ = find_cases(real_data / "brain-100")
    assert Counter(split_cases(cases, "paper", 0, "published_or_quarters")) == {"train": 100, "test": 1432}


def test_copies_are_grouped_whatever_their_format(tmp_path, pictures):
    data = shutil.copytree(pictures, tmp_path / "data")
    for folder in ("images", "masks"):
        save_picture(data / folder / "copy.jpg", Image.open(data / folder / "demo_03.png").resize((240, 180)))
    sizes = Counter(case.group for case in grouped(data))
    assert (len(sizes), sizes["images/copy"]) == (20, 2)


def test_a_volume_keeps_its_hash_in_any_axis_order_or_number_type(tmp_path):
    twin = nifti(ct().astype(np.float64)).as_reoriented([[2, -1], [0, 1], [1, -1]])
    assert fingerprint(read(save_volume(tmp_path / "a.nii", ct()))) == fingerprint(
        read(save_volume(tmp_path / "b.nii", twin))
    )


@pytest.mark.parametrize("seed", range(6))
def test_folds_test_each_case_once_and_never_cut_a_group(tmp_path, pictures, seed):
    patients = np.random.default_rng(seed).permutation(np.arange(20) % (5 + 2 * seed))
    (tmp_path / "ids.csv").write_text("image,group\n" + "".join(f"demo_{n:02},p{p}\n" for n, p in enumerate(patients)))
    cases, tested = grouped(pictures, groups=tmp_path / "ids.csv"), Counter()
    for fold in range(5):
        subsets, sides = subsets_of(cases, fold=fold), defaultdict(set)
        assert subsets == subsets_of(cases[::-1], fold=fold)
        for patient, subset in zip(patients, subsets.values(), strict=True):
            sides[patient].add(subset)
        assert set(map(len, sides.values())) == {1}
        assert set(subsets.values()) == {"train", "validation", "test"}
        tested.update(stem for stem, subset in subsets.items() if subset == "test")
    assert list(tested.values()) == [1] * 20


def test_three_groups_are_enough_and_two_are_not(pictures):
    cases = grouped(pictures)
    assert sorted(subsets_of(cases[:3]).values()) == ["test", "train", "validation"]
    with pytest.raises(UserError, match="--fold all"):
        subsets_of(cases[:2])


def test_the_papers_splits(pictures):
    cases = grouped(pictures)
    assert Counter(subsets_of(cases, "paper").values()) == {"train": 16, "test": 4}
    assert Counter(subsets_of(cases, "paper", rule="quarters").values()) == {"train": 10, "validation": 5, "test": 5}


@pytest.mark.parametrize(
    "text",
    [
        "image,group\nimages/a.png,P1\nimages/b.png,P2\n",
        "\ufeffImage;Patient ID\r\n a.png ; p1 \r\n\r\nB.PNG;P2\r\n;\r\n",
        "image,group\na,Ｐ１\xa0\nb,P2\0",
        "Our study\rsite\tname\tpatient\rx\ta\tP1\rx\tb\tP2",
        '"group","image"\n"P1","images\\a.png"\n"P2","./images/b.png"',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    for name in ("images/a", "images/b", "masks/a", "masks/b"):
        save_picture(tmp_path / f"{name}.png", shape_mask())
    (tmp_path / "ids.csv").write_bytes(text.encode())
    cases, problems = find_cases(tmp_path, groups=tmp_path / "ids.csv")
    assert ([case.identities for case in cases], problems) == ([("patient p1",), ("patient p2",)], [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"image,age\ndemo_00,3", "needs a heading row"),
        (b"image,group\ndemo_00,", "row 2: the 'group' cell is empty"),
        (b"image,group\ndemo_00,a\ndemo_00,b", "more than one group"),
        (b"image,group\ndemo_00,a", r"demo_19\.png is not in"),
        ("image,group".encode("utf-16"), "not UTF-8"),
    ],
)
def test_ambiguous_tables_are_refused(tmp_path, pictures, content, message):
    (tmp_path / "ids.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        grouped(pictures, groups=tmp_path / "ids.csv")


def cache_in(folder, spacing=2.0):
    return SliceCache(folder, Compose([ReadScand(True, 1), ReadMaskd(2), ToSlicesd(1, (32, 32), spacing)]))


@pytest.fixture
def case(tmp_path):
    save_volume(tmp_path / "data/images/a.nii", ct())
    save_volume(tmp_path / "data/masks/a.nii", organ().astype(np.uint8))
    return find_cases(tmp_path / "data")[0][0]


def test_the_cache_is_reused_but_never_stale_or_broken(tmp_path, case):
    first = cache_in(tmp_path / "cache").get(case)
    inode = first.path.stat().st_ino
    assert cache_in(tmp_path / "cache").get(case).path.stat().st_ino == inode
    assert first.foreground == [list(range(3, 11))]
    assert cache_in(tmp_path / "cache", 3.0).get(case).read([0], 0)[0].shape == (1, 24, 20)
    first.path.write_bytes(first.path.read_bytes()[:-10])
    assert cache_in(tmp_path / "cache").get(case).read([19], 19)[1].shape == (1, 36, 30)
    times = case.masks[0].path.stat()
    save_volume(case.masks[0].path, organ()[:, :, ::-1].astype(np.uint8))
    os.utime(case.masks[0].path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert cache_in(tmp_path / "cache").get(case).foreground == [list(range(9, 17))]


@pytest.mark.parametrize("patch", [(16, 16), (48, 24), (64, 64)])
def test_batches_hold_aligned_patches_with_neighbours(tmp_path, case, patch):
    dataset = SliceDataset([], None, neighbours=1)
    dataset.fill([cache_in(tmp_path / "cache").get(case)])
    batch = next(iter(SliceLoader(dataset, 8, patch, foreground_share=1)))
    assert batch["image"].shape == (8, 3, *patch)
    assert batch["label"].any((1, 2, 3)).all()
    assert ((batch["image"][:, 1:2] > 1.5) != batch["label"]).float().mean() < 0.03
