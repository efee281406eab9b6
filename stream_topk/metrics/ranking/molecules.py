"""Molecules through RDKit: the one parser, and a canonical form for each way of matching."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from stream_topk.errors import InputError, import_extra

CACHED_MOLECULES = 200_000
# RDKit recurses along chains, so a runaway decode could overflow the stack.
MAX_SMILES_LENGTH = 5_000

_INCHI_KEY = re.compile(r"(?:InChIKey=)?([A-Z]{14})-[A-Z]{10}(?:-[A-Z])?")
_FIRST_BLOCK = re.compile(r"[A-Z]{14}")
_ATOM_MAP = re.compile(r":\d+\]")


def check_match(match: Any) -> None:
    """Report a missing extra now, rather than at the first batch."""
    if isinstance(match, str):
        matcher(match)


@cache
def matcher(name: str) -> Callable[[Any], str | None]:
    """The function from an id to its canonical form, or to None if the id is not a molecule."""
    _rdkit()
    form = lru_cache(CACHED_MOLECULES)(_FORMS[name])

    def canonical(text: Any) -> str | None:
        if not isinstance(text, str):
            raise InputError(f'match="{name}" compares strings, not {text!r}', "candidates")
        return form(text) if len(text) <= MAX_SMILES_LENGTH else None

    return canonical


def parse_molecule(text: str) -> Any:
    """The RDKit molecule that a SMILES or an InChI spells, without atom maps; or None."""
    chem, quiet, options = _rdkit()
    text = text.strip()
    # RDKit reads "" as a molecule with no atoms, and stops without complaint at some characters.
    if not 0 < len(text) <= MAX_SMILES_LENGTH or not (text.isascii() and text.isprintable()):
        return None
    with quiet():
        if text.startswith("InChI="):
            return chem.MolFromInchi(text)
        # Maps go first, or RDKit finds stereocentres between atoms that only they tell apart.
        return chem.MolFromSmiles(_ATOM_MAP.sub("]", text), options)


def _smiles(text: str) -> str | None:
    molecule = parse_molecule(text)
    return None if molecule is None else str(_rdkit()[0].MolToSmiles(molecule))


def _flat_smiles(text: str) -> str | None:
    """Isotopes stay, which RDKit's isomericSmiles=False would drop with the stereochemistry."""
    chem, quiet, _ = _rdkit()
    if (molecule := parse_molecule(text)) is None:
        return None
    chem.RemoveStereochemistry(molecule)
    with quiet():
        # A hydrogen that only fixed a double bond's geometry has no further use.
        return str(chem.MolToSmiles(chem.RemoveHs(molecule)))


def _inchi_key_block(text: str) -> str | None:
    """The skeleton's hash, from a molecule, a whole InChIKey or its first block."""
    chem, quiet, _ = _rdkit()
    if key := _INCHI_KEY.fullmatch(text := text.strip()):
        return key[1]
    with quiet():
        if text.startswith("InChI="):
            return (chem.InchiToInchiKey(text) or "")[:14] or None
        # Fourteen capitals can be a SMILES, such as a chain of carbons, so that is tried first.
        if (molecule := parse_molecule(text)) is None:
            return text if _FIRST_BLOCK.fullmatch(text) else None
        return (chem.MolToInchiKey(molecule) or "")[:14] or None


_FORMS = {"smiles": _smiles, "smiles-flat": _flat_smiles, "inchikey14": _inchi_key_block}


@cache
def _rdkit() -> tuple[Any, Any, Any]:
    chem = import_extra("rdkit.Chem", "chem", "reading molecules")
    options = chem.SmilesParserParams()
    # Otherwise "C C O" would be methane with a name.
    options.parseName = False
    return chem, import_extra("rdkit.rdBase", "chem", "reading molecules").BlockLogs, options
