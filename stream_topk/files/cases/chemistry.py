"""Strata computed from a label's SMILES, for files that have no column of that name."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import polars as pl

from stream_topk.errors import import_extra
from stream_topk.files.cases import cells
from stream_topk.metrics.ranking.molecules import parse_molecule

COUNTS = ("heavy_atoms", "rings", "aromatic_rings")
GROUPS = {
    "has_alcohol": "[OX2H][CX4]",
    "has_aldehyde": "[CX3;$([CH1][#6]),H2]=O",
    "has_alkene": "[CX3]=[CX3]",
    "has_alkyne": "C#C",
    "has_amide": "[NX3][CX3]=O",
    "has_amine": "[NX3;$(N[#6]);!$(N[C,S,P]=[O,S,N]);!$(N~[O,N])]",
    "has_aromatic": "a",
    "has_carboxylic_acid": "[CX3](=O)[OX2H]",
    "has_ester": "[CX3](=O)[OX2][#6;!$(C=O)]",
    "has_ether": "[OX2]([#6;!$(C=O)])[#6;!$(C=O)]",
    "has_halogen": "[F,Cl,Br,I]",
    "has_ketone": "[#6][CX3](=O)[#6]",
    "has_nitrile": "C#[NX1]",
    "has_nitro": "[#6][N+](=O)[O-]",
    "has_phenol": "[OX2H]c",
    "has_sulfur": "[#16]",
}
DERIVED = (*COUNTS, *GROUPS)


def derive(labels: pl.Series, names: Sequence[str]) -> dict[str, pl.Series]:
    """These strata of each case's first answer; null where it is missing or no molecule."""
    labels = cells.as_text(cells.as_lists(labels).list.first())
    rows = [_describe(label, tuple(names)) for label in labels]
    schema = {name: pl.Int64 if name in COUNTS else pl.Boolean for name in names}
    return pl.DataFrame(rows, schema, orient="row").to_dict()


@lru_cache(maxsize=65_536)
def _describe(label: str | None, names: tuple[str, ...]) -> tuple[int | None, ...]:
    molecule = parse_molecule(label) if label else None
    return tuple(None if molecule is None else _measure(molecule, name) for name in names)


def _measure(molecule: Any, name: str) -> int:
    if name in GROUPS:
        return bool(molecule.HasSubstructMatch(_pattern(name)))
    if name == "heavy_atoms":
        return int(molecule.GetNumHeavyAtoms())
    counts = _rdkit("Chem.rdMolDescriptors")
    return int((counts.CalcNumRings if name == "rings" else counts.CalcNumAromaticRings)(molecule))


@cache
def _pattern(name: str) -> Any:
    return _rdkit("Chem").MolFromSmarts(GROUPS[name])


@cache
def _rdkit(module: str) -> Any:
    return import_extra(f"rdkit.{module}", "chem", "computing a stratum from the label")
