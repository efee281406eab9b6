"""Molecules as pictures, for the report and the dashboard. It needs the chem extra."""

import base64
from collections.abc import Iterable
from functools import lru_cache
from importlib.util import find_spec

from stream_topk.metrics.ranking.molecules import parse_molecule

WIDTH, HEIGHT = 200, 140
MAX_DRAWN_LENGTH = 300
"""Characters of SMILES. A larger molecule is slow to lay out, and too small to read."""


def are_molecules(labels: Iterable[object]) -> bool:
    """Whether labels are plainly molecules. Words such as CO and NO are valid SMILES too."""
    texts = [label for label in labels if isinstance(label, str)]
    marked = sum(not text.isalpha() and not text.isdigit() for text in texts)
    return 2 * marked > len(texts) and all(map(molecule_picture, texts))


@lru_cache(1024)
def molecule_picture(smiles: str) -> str | None:
    """An SVG on white as a data: address, for an <img>. None for what cannot be drawn."""
    if not 0 < len(smiles) <= MAX_DRAWN_LENGTH or not find_spec("rdkit"):
        return None
    from rdkit.Chem.Draw import rdMolDraw2D

    if (molecule := parse_molecule(smiles)) is None:
        return None
    drawing = rdMolDraw2D.MolDraw2DSVG(WIDTH, HEIGHT)
    rdMolDraw2D.PrepareAndDrawMolecule(drawing, molecule)
    drawing.FinishDrawing()
    return (
        "data:image/svg+xml;base64," + base64.b64encode(drawing.GetDrawingText().encode()).decode()
    )
