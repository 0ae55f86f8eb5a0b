"""Volumes as users bring them: each gives its clean twin's mask, on its own grid."""

import gzip
import shutil
import time
import tracemalloc
from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from helpers import AFFINE, ct, dice, load, nifti, organ, read, read_reference, save_volume
from scipy.spatial.transform import Rotation

from richseg_monai.errors import UserError
from richseg_monai.io import find_sources, read_scan
from richseg_monai.io.nifti import GEOMETRY_FIELDS
from richseg_monai.io.reading import on_grid
from richseg_monai.transforms import ToSlicesd

AXIS_ORDERS = [np.array([order, flips]).T for order in permutations(range(3)) for flips in product((1, -1), repeat=3)]


def slices_of(path, **settings):
    return ToSlicesd(1, (64, 64), **{"spacing": 2.0, **settings})({"scan": read(path)})["image"].numpy()


def assert_on_the_grid(mask_path, image_path):
    mask, image = nib.load(mask_path), nib.load(image_path)
    assert mask.shape == image.shape[:3]
    assert mask.get_data_dtype() == np.uint8
    for field in GEOMETRY_FIELDS:
        np.testing.assert_array_equal(mask.header[field], image.header[field], field)
    mask, image = sitk.ReadImage(mask_path), sitk.ReadImage(image_path)
    for geometry in ("GetSize", "GetOrigin", "GetSpacing", "GetDirection"):
        assert getattr(mask, geometry)() == getattr(image, geometry)()


def test_all_48_axis_orders_give_the_network_the_same_slices(tmp_path):
    image = nifti(np.random.default_rng(0).integers(-200, 200, (20, 18, 6), np.int16))
    expected = slices_of(save_volume(tmp_path / "clean.nii", image))
    for order in AXIS_ORDERS:
        np.testing.assert_allclose(
            slices_of(save_volume(tmp_path / "a.nii", image.as_reoriented(order))), expected, atol=1e-5
        )


@pytest.mark.parametrize("seed", range(24))
def test_the_mask_covers_the_anatomy_whatever_the_geometry(tmp_path, segment_ct, seed):
    random = np.random.default_rng(seed)
    unit, millimetres = [("mm", 1), ("meter", 1000), ("micron", 0.001), ("unknown", 1)][seed % 4]
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec(random.uniform(-0.6, 0.6, 3)).as_matrix() * random.uniform(1.3, 6, 3)
    affine[:3, 3] = random.uniform(-200, 200, 3)
    affine[:3] /= millimetres
    order = AXIS_ORDERS[random.integers(48)]
    dtype = random.choice(["int16", "int32", "int64", "float32", "float64"])
    turned = nib.Nifti1Image(ct(), affine).as_reoriented(order)
    image = nifti(np.asanyarray(turned.dataobj).astype(dtype), turned.affine)
    image.header.set_xyzt_units(unit)
    path = save_volume(tmp_path / "scan.nii.gz", image)
    segment_ct(path, tmp_path / "mask.nii.gz")
    assert dice(load(tmp_path / "mask.nii.gz"), load(path) > 0) > 0.98
    assert_on_the_grid(tmp_path / "mask.nii.gz", path)


@pytest.mark.parametrize(("qform", "sform"), [(1, 0), (0, 2), (1, 4), (0, 0)])
def test_qform_and_sform_are_kept_as_they_are(tmp_path, segment_ct, qform, sform):
    image = nib.Nifti1Image(ct(), None)
    image.set_qform(AFFINE, qform)
    image.set_sform(AFFINE @ np.diag([-1, 1, 1, 1]), sform)
    path = save_volume(tmp_path / "scan.nii.gz", image)
    assert dice(segment_ct(path, tmp_path / "mask.nii.gz"), organ()) > 0.98
    assert_on_the_grid(tmp_path / "mask.nii.gz", path)


def big_endian(folder):
    header = nib.Nifti1Header(endianness=">")
    return save_volume(folder / "a.nii", nib.Nifti1Image(ct(), AFFINE, header, dtype=np.dtype(">i2")))


def scaled(folder):
    image = nifti(((ct() + 100) // 4).astype(np.uint8))
    image.header.set_slope_inter(4, -100)
    image.header["descrip"] = b"a patient's name"
    image.header.extensions.append(nib.nifti1.Nifti1Extension(6, b"a private comment"))
    return save_volume(folder / "a.nii.gz", image)


def in_a_pair(folder):
    nib.save(nib.Nifti1Pair(ct(), AFFINE), folder / "a.img")
    return folder / "a.hdr"


def with_outside(value):
    def write(folder):
        voxels = ct().astype(np.float32)
        voxels[35:, 30:] = value
        return save_volume(folder / "a.nii.gz", voxels)

    return write


def through_itk(name, compress):
    def write(folder):
        written = folder / name.lower()
        sitk.WriteImage(sitk.ReadImage(save_volume(folder / "itk.nii", ct())), written, compress)
        return written.rename(folder / name)

    return write


def in_metres(folder):
    image = nifti(ct(), np.diag([0.001, 0.001, 0.001, 1]) @ AFFINE)
    image.header.set_xyzt_units("meter")
    return save_volume(folder / "a.nii", image)


def write_series(folder, voxels=None, positions=None, uid="1.2.3", number="1"):
    """Files without a suffix, named out of order."""
    voxels = ct() if voxels is None else voxels
    folder.mkdir(parents=True, exist_ok=True)
    writer = sitk.ImageFileWriter()
    writer.SetImageIO("GDCMImageIO")
    writer.KeepOriginalImageUIDOn()
    for index, name in enumerate(np.random.default_rng(0).permutation(voxels.shape[2])):
        plane = sitk.GetImageFromArray(voxels[:, :, index].T[None])
        plane.SetSpacing((1.5, 2.0, 3.0))
        height = 7 + 3 * index if positions is None else positions[index]
        tags = {"0008|0060": "CT", "0020|000e": uid, "0020|0011": number, "0020|0037": "-1\\0\\0\\0\\-1\\0"}
        for key, value in {**tags, "0020|0032": f"30\\-12\\{height}"}.items():
            plane.SetMetaData(key, value)
        writer.SetFileName(str(folder / "slice.dcm"))
        writer.Execute(plane)
        (folder / "slice.dcm").rename(folder / f"IM{number}_{name}")
    return folder


TWINS = {
    "big-endian": big_endian,
    "NIfTI-2": lambda folder: save_volume(folder / "a.nii", nib.Nifti2Image(ct(), AFFINE)),
    "hdr and img": in_a_pair,
    "capitals and dots": lambda folder: save_volume(folder / "a.nii.gz", ct()).rename(folder / "a.b.1.NII.GZ"),
    "slope and intercept": scaled,
    "metres": in_metres,
    "a fourth axis of one": lambda folder: save_volume(folder / "a.nii", ct()[..., None]),
    "NaN": with_outside(np.nan),
    "infinity": with_outside(np.inf),
    "padding": with_outside(-3024),
    **{
        f"{name} {compress}": through_itk(name, compress)
        for name in ("a.nrrd", "a.nhdr", "a.mha", "a.mhd", "a.NRRD", "a.MHA")
        for compress in (False, True)
    },
    "DICOM": lambda folder: write_series(folder / "series"),
}


@pytest.mark.parametrize("write", TWINS.values(), ids=TWINS)
def test_as_the_clean_twin(tmp_path, segment_ct, write):
    expected = segment_ct(save_volume(tmp_path / "clean.nii.gz", ct()))
    segment_ct(write(tmp_path), tmp_path / "mask.nii.gz")
    mask = nib.load(tmp_path / "mask.nii.gz")
    assert dice(expected, organ()) > 0.98
    np.testing.assert_array_equal(np.asanyarray(mask.dataobj), expected)
    np.testing.assert_allclose(read(tmp_path / "mask.nii.gz").affine, AFFINE, atol=1e-4)
    assert (mask.dataobj.slope, mask.dataobj.inter, mask.header["descrip"], mask.header.extensions) == (1, 0, b"", [])


def test_a_nan_in_mri_is_background(tmp_path):
    clean = slices_of(save_volume(tmp_path / "clean.nii", ct()))
    np.testing.assert_allclose(slices_of(with_outside(np.nan)(tmp_path)), clean, atol=1e-5)


@pytest.mark.parametrize("cut", [np.s_[:, :, 5:6], np.s_[:, :, 5], np.s_[8:9]])
def test_a_single_slice(tmp_path, segment_ct, cut):
    segment_ct(save_volume(tmp_path / "a.nii", ct()[cut]), tmp_path / "mask.nii.gz")
    assert load(tmp_path / "mask.nii.gz").shape == ct()[cut].shape
    assert dice(load(tmp_path / "mask.nii.gz"), organ()[cut]) > 0.98


def test_the_coarsest_axis_is_found_whatever_the_header_calls_it(tmp_path):
    sagittal = save_volume(tmp_path / "a.nii", ct().transpose(2, 0, 1), np.diag([3.0, 2, 2, 1]))
    assert slices_of(sagittal, slice_axis="coarsest").shape[1] == 20


@pytest.mark.parametrize(
    ("spacing", "slices"), [((2, 2, 2.2), 20), ((2.2, 2, 2), 40), ((2, 2, 2), 40), ((2, 3, 2), 40)]
)
def test_the_heart_is_cut_sagittally_unless_the_header_is_the_decathlons(tmp_path, spacing, slices):
    scan = save_volume(tmp_path / "a.nii", ct(), np.diag([*spacing, 1]))
    assert slices_of(scan, slice_axis="sagittal_or_thick_axial").shape[1] == slices


def test_a_slice_larger_than_the_window_is_covered(tmp_path, segment_ct):
    assert dice(segment_ct(save_volume(tmp_path / "a.nii", ct(), np.diag([9.0, 2, 3, 1]))), organ()) > 0.99


@pytest.mark.parametrize(
    ("voxels", "message"),
    [
        (np.stack([ct()] * 3, -1), "40×36×20×3"),
        (organ().astype(np.float32), "from 0 to 1, which cannot be the Hounsfield"),
        (organ() * np.uint8(255), "from 0 to 255"),
        (np.where(np.arange(8000).reshape(20, 20, 20) < 5, -47, 300).astype(np.int16), "no fat or air"),
        (np.full((9, 9, 9), np.nan, np.float32), "nothing but NaN"),
        (ct().astype(np.complex64), "complex64"),
    ],
)
def test_unfit_values_are_refused(tmp_path, segment_ct, voxels, message):
    with pytest.raises(UserError, match=rf"odd\.nii.*{message}"):
        segment_ct(save_volume(tmp_path / "odd.nii", voxels))


def test_an_absurd_spacing_is_refused(tmp_path, segment_ct):
    with pytest.raises(UserError, match="spacing or the units"):
        segment_ct(save_volume(tmp_path / "a.nii", ct(), np.diag([1500, 1500, 3000, 1])))


def test_each_dicom_series_is_a_source(tmp_path):
    write_series(tmp_path / "study")
    write_series(tmp_path / "study", ct()[:, :, :9], uid="1.2.4", number="2")
    found = {source.stem: read_scan(source).shape for source in find_sources(tmp_path)}
    assert found == {"study_1": (40, 36, 20), "study_2": (40, 36, 9)}


@pytest.mark.parametrize(("last", "gap"), [(60, "6"), (58, "4"), (54, "0")])
def test_a_dicom_gap_is_refused(tmp_path, last, gap):
    with pytest.raises(UserError, match=f"gap of {gap} mm.*usual one is 3 mm"):
        read(write_series(tmp_path / "series", positions=[*range(0, 57, 3), last]))


@pytest.mark.parametrize("name", ["nii", "nii.gz", "nrrd", "mha", "compressed nrrd", "compressed mha", "dicom"])
def test_a_truncated_file_is_refused(tmp_path, name):
    noise = np.random.default_rng(0).integers(-500, 500, (40, 36, 20), np.int16)
    if name == "dicom":
        path = next(write_series(tmp_path / "cut", noise).iterdir())
    else:
        path = tmp_path / f"cut.{name.split()[-1]}"
        sitk.WriteImage(sitk.GetImageFromArray(noise), path, "compressed" in name)
    path.write_bytes(path.read_bytes()[:-700])
    with pytest.raises(UserError, match="cut"):
        [read_scan(source) for source in find_sources(tmp_path)]


@pytest.mark.parametrize("side", [1200, 30_000])
@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_a_false_header_is_refused_before_memory_is_taken(tmp_path, side, suffix):
    path, header = tmp_path / f"false{suffix}", nifti(ct()).header
    header.set_data_shape((side,) * 3)
    content = {
        ".nrrd": f"NRRD0004\ntype: short\ndimension: 3\nsizes: {side} {side} {side}\nendian: little\nencoding: raw\n\n",
        ".mha": f"NDims = 3\nDimSize = {side} {side} {side}\nElementType = MET_SHORT\nElementDataFile = LOCAL\n",
    }.get(suffix, "").encode() or header.binaryblock
    path.write_bytes((gzip.compress if suffix.endswith("gz") else bytes)(content + bytes(5000)))
    tracemalloc.start()
    started = time.process_time()
    with pytest.raises(UserError, match=r"false.*claims"):
        read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert time.process_time() - started < 5


def test_a_reference_in_another_axis_order_is_reoriented(tmp_path):
    grid = read(save_volume(tmp_path / "image.nii", ct()))
    for order in AXIS_ORDERS:
        path = save_volume(tmp_path / "mask.nii", nifti(organ().astype(np.uint8)).as_reoriented(order))
        np.testing.assert_array_equal(read_reference(path, grid=grid), organ())


@pytest.mark.parametrize(
    ("mask", "affine"),
    [(organ()[1:], AFFINE), (organ(), AFFINE + np.eye(4, k=3)), (organ(), AFFINE @ np.diag([1, 1, 1.1, 1]))],
)
def test_a_reference_on_another_grid_is_refused(tmp_path, mask, affine):
    grid = read(save_volume(tmp_path / "image.nii", ct()))
    with pytest.raises(UserError, match=r"mask\.nii.*not on the grid of.*image\.nii"):
        read_reference(save_volume(tmp_path / "mask.nii", mask.astype(np.uint8), affine), grid=grid)


def test_float_labels_are_rounded_and_unknown_ones_refused(tmp_path):
    path = save_volume(tmp_path / "mask.nii", organ() * np.float32(1.99999))
    np.testing.assert_array_equal(read_reference(path, classes=3), organ() * 2)
    with pytest.raises(UserError, match="the value 2, but the classes are 0 to 1"):
        read_reference(path)


@pytest.mark.parametrize(
    "name",
    [
        "ct",
        "ct_sm",
        "mr_sm",
        "big_endian",
        "little_endian",
        "nifti2",
        "with_extension",
        "orientation_PIL",
        "oblique_4d",
    ],
)
def test_real_files_read_as_nibabel_reads_them(real_data, name):
    path = real_data / "formats" / f"{name}.nii.gz"
    scan, image = read(path), nib.load(path)
    np.testing.assert_allclose(np.moveaxis(scan.voxels, 0, -1).squeeze(), image.get_fdata().squeeze(), rtol=1e-5)
    np.testing.assert_allclose(scan.affine, image.affine)


def test_real_files_give_the_right_result(real_data, tmp_path, segment_ct):
    formats = real_data / "formats"
    for name in ("ct.nii.gz", "ct_sm.nii.gz"):
        mask, voxels = segment_ct(formats / name, tmp_path / name), load(formats / name)
        assert mask[voxels > 200].mean() > 0.95
        assert mask[voxels < -100].mean() < 0.01
        assert_on_the_grid(tmp_path / name, formats / name)
    ras = read(formats / "orientation_RAS.nii.gz")
    for name in ("LPS", "PIL"):
        np.testing.assert_array_equal(on_grid(read(formats / f"orientation_{name}.nii.gz"), ras), ras.voxels)
    for name, message in (
        ("not_nifti.nii", "not a NIfTI"),
        ("oblique_4d.nii.gz", "time point"),
        ("mr_sm.nii.gz", "Houns"),
    ):
        with pytest.raises(UserError, match=message):
            segment_ct(formats / name)


def test_real_compressed_dicom(real_data, tmp_path, segment_ct):
    folder = shutil.copytree(real_data / "formats" / "ct_dicom", tmp_path / "ct")
    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    image = reader.Execute()
    segment_ct(folder, tmp_path / "mask.nii.gz")
    mask = sitk.ReadImage(tmp_path / "mask.nii.gz")
    assert dice(sitk.GetArrayFromImage(mask), sitk.GetArrayFromImage(image) > 50) > 0.8
    for geometry in ("GetOrigin", "GetSpacing", "GetDirection"):
        np.testing.assert_allclose(getattr(mask, geometry)(), getattr(image, geometry)(), atol=1e-3)
