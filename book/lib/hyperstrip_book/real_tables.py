"""Classification tables from the Penn Machine Learning Benchmarks, checked by their sums."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from torch.hub import download_url_to_file

from hyperstrip.errors import HyperstripError
from hyperstrip.support.arrays import Floats, Ints
from hyperstrip.support.files import fetching

URL = "https://github.com/EpistasisLab/pmlb/raw/7c1f4bd/datasets/{name}/{name}.tsv.gz"
#: Each file's SHA-256.
SUMS = {
    "ann_thyroid": "3a4434a1f86ea83db795dd5acd7576c0e782287d9d32df74eef20e29bc1c45cd",
    "ionosphere": "adb6fc877404f2b55f6d59fc7322265c733f5cf0ae6d7c2e52c3468733630023",
    "letter": "f8ffe4f9920dc63fb85b864cc1afffb66e45c6e302d175905fd7db04ba67b8c6",
    "magic": "c823ea26d676538f9194d41f290798ff2f3fe59255c340418fd9439d8fc9c07f",
    "movement_libras": "77c9c61118e72c3f49f52fd5eda8ec95ce9a573cb2f1a51b15480966f320fc85",
    "optdigits": "b70b7ac68a54d1ccd41bd24f11324c3af96b67541791fb9d8684cbdf151533c3",
    "page_blocks": "ebd2c0505b95df7c3fbcd132fe97d35cf85dc6be9b939f26cb0962f8134a5198",
    "pendigits": "73294fc30c2c50bf737c954d04cca3a1be69508535d3d52e2512ec88fefaad3f",
    "phoneme": "2e1c31a2c560f3539be5bda1084939765c80ddd814bd6919fd8a3465f9b8aee6",
    "satimage": "1ee8cf9693351db7afe68f6fc32942845caae3e1030c688efa6c5d0b24229f46",
    "segmentation": "980ba4342d2fe489793cc3431678318f8d1467fe6bf6a687eb18bfc2267a049f",
    "shuttle": "fb73571feabc1f0c10dc749acb28bf2d0efceeedca2115eafd79ad5b82cdcba0",
    "sonar": "64378cabaecdb50e2e1e644c1d6bc359f0627ebe313870ad09e1e41ed972529b",
    "spambase": "735e8d43f7ee78ac54ca17404510e95f4c8b364a721e4d9532a1b3221ed70961",
    "vehicle": "dad03273414ae7127e30b6e4e66df90319a148b37ead5dd376dd140be5baedc4",
    "vowel": "98d0239c98afa3d94847cd792ce07a316e67927b5e7a178a521fea6a14914eea",
    "wine_quality_red": "6402396156d04f7269074f4e58fa40ad1147f9298179bf388962d6ef9f916824",
    "wine_quality_white": "0d39f17afc3a1712bd6c460aa941aed7835b3feb142538adfdd31ddc2451d60d",
    "201_pol": "bfd1b9c6e5f6314f6ddfc285ace11381570ad688c6c857562c3155a4e478530d",
    "537_houses": "d383fd58bb79760ffaf0b615942fd47d926a19e75a8f980b79fbe9ad479d9cbf",
    "574_house_16H": "a551e2941365201552a3a819f035c64f297467464f7c7c349d00711316ce3c57",
    "adult": "fb8bc76eafa39558b6044907f23416faf99099cefb8afd06a2cf5afbdae1b506",
    "churn": "7a8bf22bd4c0845187d4d6eb39b215181ba149834b851430a68052a7a3a86bcc",
    "connect_4": "e283074e1123d23361332bd83414c172640d2596fc076d1e20e8f4a64a658137",
    "fars": "aa9ed26f7111c3998e867d30986075f26f0fb0a35bf70645fa482713e2cf5c71",
    "krkopt": "0d05767a4c118752a25c4632aeea3b71ffa1bfe122b6a2401f85d20541be19a4",
    "mushroom": "d8daa6822f14604f8567a5a8e5dfa93db6c383cf01aac01812c0ebdce3ab158a",
    "nursery": "5e56c09fc2c6a983c031879fe7de5fc945c44db2ca65f10fc5f5b6fc770489ff",
    "sleep": "da326113ba8074a5931eb92db0c9acbe8a0ffff62aa916b11a761bdef11231ce",
}
#: Columns that are no features: a speaker's description, and a name for each row.
_LEFT_OUT = {"vowel": ["Train or Test", "Speaker Number", "Sex"], "churn": ["phone number"]}
#: The columns whose numbers are codes of unordered categories. The chessboard's files and ranks in
#: `krkopt` have an order, and so, we assume, do the levels in `sleep`.
_CATEGORIES = {
    "adult": "workclass|education|marital-status|occupation|relationship|race|native-country",
    "churn": "state|area code",
    "fars": "(?!AGE$).+",
    **dict.fromkeys(("connect_4", "mushroom", "nursery"), ".+"),
}
#: A column's categories with a smaller share of the rows count as one.
_RARE = 0.01
#: Their targets are quantities. The class says whether one lies above the median.
_QUANTITIES = ("201_pol", "537_houses", "574_house_16H")


@dataclass(frozen=True, eq=False)
class RealTable:
    inputs: Floats  # (rows, columns)
    labels: Ints  # from 0
    groups: Ints  # from 0; the rows of one group stay on one side of a split

    @staticmethod
    def of(inputs: pd.DataFrame, labels: pd.Series, groups: pd.Series | None = None) -> "RealTable":
        """By default, equal rows make a group."""
        values = inputs.to_numpy(float)
        parts = labels, values if groups is None else groups
        numbers = (np.unique(part, axis=0, return_inverse=True)[1].ravel() for part in parts)
        return RealTable(values, *numbers)


def load_table(name: str, folder: Path, download: bool = False) -> RealTable:
    path = folder / "tables" / name / f"{name}.tsv.gz"
    with fetching(f"the table {name}", "tables", folder, download):
        if download and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            download_url_to_file(URL.format(name=name), str(path), SUMS[name], progress=False)
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
    if digest != SUMS[name]:
        raise HyperstripError(
            f"{path} is not the published file. Delete it, and download it again."
        )
    return encoded(name, pd.read_csv(path, sep="\t"))


def encoded(name: str, frame: pd.DataFrame) -> RealTable:
    """A published table as a classifier takes it. Each category gets a column of 0 and 1."""
    target, inputs = frame["target"], frame.drop(columns=["target", *_LEFT_OUT.get(name, [])])
    categories = [column for column in inputs if re.fullmatch(_CATEGORIES.get(name, ""), column)]
    for column in categories:
        codes = inputs[column]
        inputs[column] = codes.where(codes.map(codes.value_counts(normalize=True)) >= _RARE, -1)
    return RealTable.of(
        pd.get_dummies(inputs, columns=categories),
        target > target.median() if name in _QUANTITIES else target,
        frame["Speaker Number"] if name == "vowel" else None,
    )
