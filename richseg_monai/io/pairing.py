"""Pairing images with their masks by name, in every layout that publishers use."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from .scan import Source

IMAGE_FOLDER = re.compile(r"(?i)images?(tr|ts)?|imgs?|original|(isic|isbi).*_(input|data)")
MASK_FOLDER = re.compile(
    r"(?i)(?:masks?|labels?)(tr|ts)?|labelcol|annotations|gt|ground[ _-]?truth|(isic|isbi).*_groundtruth"
)
MASK_ENDING = re.compile(r"(?i)_(mask(_\d+)?|anno|segmentation|seg|gt|label)$")
# ISIC packs these beside its images and lesion masks.
NOT_A_CASE = re.compile(r"(?i)ISIC_\d+_(superpixels|attribute_\w+)$")


@dataclass
class Pair:
    images: list[Source] = field(default_factory=list)
    masks: list[Source] = field(default_factory=list)


def locate(source: Source) -> tuple[str | None, str]:
    """The role that a source's folder gives it, if any, and its stem with that folder taken out."""
    *folders, name = PurePosixPath(source.stem).parts
    for index in reversed(range(len(folders))):
        for role, pattern in (("image", IMAGE_FOLDER), ("mask", MASK_FOLDER)):
            if match := pattern.fullmatch(folders[index]):
                kept = [match[1].lower()] if match[1] else []
                return role, "/".join([*folders[:index], *kept, *folders[index + 1 :], name])
    return None, source.stem


def pair_up(sources: Sequence[Source], unmarked: str = "image") -> dict[str, Pair]:
    """Sources by case. `unmarked` is the role of a file that neither its folder nor its name marks."""
    located = [(source, *locate(source)) for source in sources if not NOT_A_CASE.search(source.stem)]
    image_keys = {key for _, role, key in located if role == "image"}
    marked_keys = {MASK_ENDING.sub("", key) for _, _, key in located if MASK_ENDING.search(key)}
    mask_keys = {key for _, role, key in located if role == "mask"}
    pairs: dict[str, Pair] = defaultdict(Pair)
    for source, role, key in located:
        if source.family == "mat":
            pairs[key].images.append(source)
            pairs[key].masks.append(source)
        elif MASK_ENDING.search(key) and not (key in image_keys and key in mask_keys):
            pairs[MASK_ENDING.sub("", key)].masks.append(source)
        elif role == "mask" or (role is None and unmarked == "mask" and key not in marked_keys):
            pairs[key].masks.append(source)
        else:
            pairs[key if key in mask_keys or key in marked_keys else key.removesuffix("_0000")].images.append(source)
    return dict(pairs)
