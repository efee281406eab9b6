"""How much worse is a model at naming large molecules than small ones? Needs the chem extra.

The molecules are chains of random fragments. The model is simulated: it slips on each fragment
with a fixed chance, and spells its guesses its own way, as a model that writes SMILES does.
"""

import random

import polars as pl
from rdkit import Chem

from stream_topk import Evaluator

FRAGMENTS = ["C", "CC", "CO", "CN", "C(C)", "C(=O)", "C(F)", "c1ccc(cc1)", "C1CCC(CC1)"]
random.seed(0)


def guess(fragments):
    slipped = [random.choice(FRAGMENTS) if random.random() < 0.1 else part for part in fragments]
    molecule = Chem.MolFromSmiles("".join(slipped))
    return Chem.MolToSmiles(molecule, rootedAtAtom=random.randrange(molecule.GetNumAtoms()))


chains = [random.choices(FRAGMENTS, k=random.randint(3, 14)) for _ in range(400)]
labels = ["".join(chain) for chain in chains]
beams = [[guess(chain) for _ in range(5)] for chain in chains]
heavy_atoms = [Chem.MolFromSmiles(label).GetNumHeavyAtoms() for label in labels]

as_text = Evaluator(k=1)
as_text.update(candidates=beams, labels=labels)
print(f"top-1 if SMILES are compared as text: {as_text.snapshot()['accuracy'][0]:.1%}")

evaluator = Evaluator(k=(1, 5), match="smiles", bins={"heavy_atoms": [19, 27]})
evaluator.update(candidates=beams, labels=labels, by={"heavy_atoms": heavy_atoms})
snapshot = evaluator.snapshot(baseline=("heavy_atoms", "<=19"))
with pl.Config(float_precision=3):
    print(snapshot.select("stratum", "k", "n", "accuracy", "low", "high", "drop", "relative_drop"))
