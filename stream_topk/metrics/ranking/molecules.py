"""Canonical SMILES, through RDKit."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from stream_topk.errors import InputError, import_extra

CACHED_SMILES = 200_000
# RDKit recurses along chains, so a runaway decode could overflow the stack.
MAX_SMILES_LENGTH = 5_000


def check_match(match: Any) -> None:
    """Report a missing extra now, rather than at the first batch."""
    if match == "smiles":
        smiles_matcher()


@cache
def smiles_matcher() -> Callable[[Any], str | None]:
    """`canonical_smiles`, once RDKit is known to be installed."""
    _rdkit()
    return canonical_smiles


def canonical_smiles(text: Any) -> str | None:
    """One spelling per molecule, stereochemistry included; None if the text is not a molecule."""
    if not isinstance(text, str):
        raise InputError(f'match="smiles" compares strings, not {text!r}', "candidates")
    return _canonical(text) if len(text) <= MAX_SMILES_LENGTH else None


def parse_smiles(text: str) -> Any:
    """An RDKit molecule, or None."""
    chem, quiet, options = _rdkit()
    text = text.strip()
    # RDKit reads "" as a molecule with no atoms, and stops without complaint at some characters.
    if not 0 < len(text) <= MAX_SMILES_LENGTH or not (text.isascii() and text.isprintable()):
        return None
    with quiet():
        return chem.MolFromSmiles(text, options)


@lru_cache(CACHED_SMILES)
def _canonical(text: str) -> str | None:
    molecule = parse_smiles(text)
    return None if molecule is None else str(_rdkit()[0].MolToSmiles(molecule))


@cache
def _rdkit() -> tuple[Any, Any, Any]:
    chem = import_extra("rdkit.Chem", "chem", "reading SMILES")
    options = chem.SmilesParserParams()
    # Otherwise "C C O" would be methane with a name.
    options.parseName = False
    return chem, import_extra("rdkit.rdBase", "chem", "reading SMILES").BlockLogs, options
