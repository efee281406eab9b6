import h5py
import numpy as np
import polars as pl
import pytest

from stream_topk import InputError, evaluate
from stream_topk.files.cases import chemistry
from tests.files.sample import counted, overall, write

MOLECULES = {
    "CCO": {"alcohol"},
    "CC=O": {"aldehyde"},
    "C=CC#C": {"alkene", "alkyne"},
    "CC(=O)NC": {"amide"},
    "CCN": {"amine"},
    "CC(=O)O": {"carboxylic_acid"},
    "CC(=O)OC": {"ester"},
    "COCCl": {"ether", "halogen"},
    "CC(=O)CS": {"ketone", "sulfur"},
    "CC#N": {"nitrile"},
    "Oc1ccccc1N(=O)=O": {"phenol", "aromatic", "nitro"},
}


def test_each_group_is_found_where_it_is_and_nowhere_else():
    found = pl.DataFrame(chemistry.derive(pl.Series(list(MOLECULES)), list(chemistry.GROUPS)))
    groups = [{name[4:] for name, has in row.items() if has} for row in found.to_dicts()]
    assert groups == list(MOLECULES.values())


def test_strata_come_from_the_label_unless_the_file_has_them(tmp_path):
    labels = ["C1CC1", "[2H]c1ccc2ccccc2c1", "not a molecule"]
    rows = [{"candidates": ["C1CC1"], "label": label, "rings": 9} for label in labels]
    by = ["heavy_atoms", "rings", "aromatic_rings", "has_aromatic"]
    counts = counted(evaluate(write(rows, tmp_path / "a.parquet"), by=by, k=1))
    strata = {name: {key[1] for key in counts if key[0] == name} - {"(missing)"} for name in by}
    assert list(strata.values()) == [{"3", "10"}, {"9"}, {"0", "2"}, {"true", "false"}]
    assert counts["heavy_atoms", "(missing)", 1] == (1, 0)


def test_derived_heavy_atoms_equal_the_recorded_ones(real_data):
    molecules = pl.read_parquet(real_data / "molecules.parquet").gather_every(10)
    derived = chemistry.derive(molecules["label"], ["heavy_atoms"])
    assert derived["heavy_atoms"].to_list() == molecules["heavy_atoms"].to_list()


def test_tokenised_beams_are_compared_as_whole_molecules(tmp_path):
    (tmp_path / "pred.txt").write_text("C C N\nO C C\n")
    (tmp_path / "tgt.txt").write_text("C C O\n")
    evaluator = evaluate(tmp_path / "pred.txt", labels=tmp_path / "tgt.txt", match="smiles")
    assert overall(evaluator) == [0, 1, 1]


def test_nmr2struct_samples(tmp_path):
    with h5py.File(path := tmp_path / "predictions.h5", "w") as file:
        for split, targets in [("train", ["C", "C"]), ("test", ["CCO", "CCN"])]:
            file[f"{split}/targets"] = targets
            file[f"{split}/predictions"] = [["OCC", "C", "C", ""], ["", "", "C", "C"]]
            file[f"{split}/scores"] = [[-4.0, -1.0, -1.0, -2.0], [-1.0, -1.0, -3.0, -3.0]]
    k = (1, 2, 3, 4)
    assert overall(evaluate(path, match="smiles", k=k)) == [0, 0, 0, 1]
    assert overall(evaluate(path, match="smiles", k=k, dedupe=True)) == [0, 0, 1, 1]
    assert overall(evaluate(path, match="smiles", k=k, part="train")) == [1, 1, 2, 2]
    with pytest.raises(InputError, match="no group 'val'; it has test, train"):
        evaluate(path, part="val")


def test_nmr2struct_processed_order_and_hopeless_cases_do_not_flatter(tmp_path):
    with h5py.File(path := tmp_path / "processed.h5", "w") as file:
        for number, scores in enumerate([[-3.0, -1.0], [-1.0, -1.0]]):
            case = file.create_group(f"test/valid_predictions/{number}")
            case["target"], case["prediction_strings"] = "CCO", ["CCO", "CCN"]
            case["prediction_scores"] = scores
        hopeless = file.create_group("test/bad_predictions")
        hopeless["targets"], hopeless["predictions"] = ["CCO"], np.array([[b"", b"C("]])
        hopeless["scores"] = [[-1.0, -2.0]]
    evaluator = evaluate(path, match="smiles", k=(1, 2), ties="first")
    assert (overall(evaluator), overall(evaluator, "n")) == ([0, 2], [3, 3])
    with h5py.File(path, "a") as file:
        del file["test/valid_predictions/0/prediction_scores"]
    with pytest.raises(InputError, match="gives the answer away"):
        evaluate(path)
