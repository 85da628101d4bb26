"""The data sets that use Cityscapes' 19 classes. Their file names say whether masks hold ids or train ids."""

from functools import partial
from pathlib import Path

from nightseg.data.classes import CITYSCAPES
from nightseg.data.dataset import Dataset
from nightseg.data.layouts.pairing import Splits, child, keyed, paired
from nightseg.data.masks import CITYSCAPES_LABEL_IDS, Encoding
from nightseg.files import subfolders

_TRAIN_IDS = Encoding.of_indices(len(CITYSCAPES))
_CONDITIONS = ("fog", "night", "rain", "snow")


def _inside(root: Path, *names: str) -> Path | None:
    """A folder in `root`, or in the extra top folder that its archive unpacked to."""
    wrappers = [folder for folder in subfolders(root) if folder.name.startswith(names)]
    return next((found for top in (root, *wrappers) if (found := child(top, *names))), None)


def cityscapes(root: Path) -> Splits:
    """Cityscapes, Minicity, Nighttime Driving, Dark Zurich and ACDC."""
    images = _inside(root, "leftImg8bit", "rgb_anon")
    labels = _inside(root, "gtFine", "gtCoarse_daytime_trainvaltest", "gtCoarse", "gt")
    if not images or not labels:
        return {}
    tag = labels.name.partition("_")[0]
    conditions = [folder.name for folder in subfolders(labels) if folder.name in _CONDITIONS]
    layout = "Nighttime Driving" if "daytime" in labels.name else "Cityscapes"
    if tag == "gt":
        layout = "ACDC" if conditions else "Dark Zurich"

    def open_split(*parts: str) -> Dataset:
        def gather(top: Path, suffix: str) -> list[tuple[str, Path]]:
            return [(f"{part}/{key}", path) for part in parts for key, path in keyed(top / part, suffix)]

        ids, train_ids = gather(labels, f"_{tag}_labelIds"), gather(labels, f"_{tag}_labelTrainIds")
        kind, masks = ("labelIds", ids) if len(ids) >= len(train_ids) else ("labelTrainIds", train_ids)
        pictures = gather(images, f"_{images.name}")
        if layout == "Dark Zurich":  # only its night pictures have labels
            pictures = [(key, path) for key, path in pictures if "/night/" in key]
        encoding = CITYSCAPES_LABEL_IDS if kind == "labelIds" else _TRAIN_IDS
        return paired(f"{layout} ({kind})", CITYSCAPES, pictures, masks, encoding)

    if not conditions:
        names = [folder.name for folder in subfolders(labels)]
        # Cityscapes' test masks are blanks.
        names = [name for name in names if name != "test" or layout != "Cityscapes"] or names
        return {name: partial(open_split, name) for name in names}
    parts = [f"{condition}/{folder.name}" for condition in conditions for folder in subfolders(labels / condition)]
    splits: Splits = {part: partial(open_split, part) for part in parts}
    for name in dict.fromkeys(part.partition("/")[2] for part in parts):
        splits[name] = partial(open_split, *(part for part in parts if part.endswith(f"/{name}")))
    return splits


def nightcity(root: Path) -> Splits:
    def innermost(name: str, leaf: str) -> Path | None:
        top = child(root, name)
        return top and child(child(top, name) or top, leaf)

    images, labels = innermost("NightCity-images", "images"), innermost("NightCity-label", "label")
    if not images or not labels:
        return {}

    def open_split(split: str) -> Dataset:
        masks = keyed(labels / split, "_labelIds")
        return paired("NightCity (labelIds)", CITYSCAPES, keyed(images / split), masks, CITYSCAPES_LABEL_IDS)

    return {folder.name: partial(open_split, folder.name) for folder in subfolders(labels)}


def bdd100k(root: Path) -> Splits:
    def open_split(images: Path, labels: Path, suffix: str) -> Dataset:
        return paired("BDD100K (train ids)", CITYSCAPES, keyed(images), keyed(labels, suffix), _TRAIN_IDS)

    forms = (("images/10k", "labels/sem_seg/masks", ""), ("seg/images", "seg/labels", "_train_id"))
    for images, labels, suffix in (*forms, ("images", "labels", "_train_id")):
        splits: Splits = {
            folder.name: partial(open_split, root / images / folder.name, folder, suffix)
            for folder in subfolders(root / labels)
            if (root / images / folder.name).is_dir() and any(folder.glob(f"*{suffix}.png"))
        }
        if splits:
            return splits
    return {}
