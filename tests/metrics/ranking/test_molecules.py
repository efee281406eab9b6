import pytest

from stream_topk import InputError
from stream_topk.metrics.ranking.molecules import matcher

NAMES = ("smiles", "smiles-flat", "inchikey14")
ETHANOL_KEY = "LFQSCWFLJHTTHZ-UHFFFAOYSA-N"


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("OCC", "CCO", (True, True, True)),
        ("[CH3:4][CH2:5][OH:6]", "CCO", (True, True, True)),
        ("[CH3:1][C@H:2]([CH3:3])[OH:4]", "CC(C)O", (True, True, True)),
        ("[CH3:1][C@H:2]([NH2:3])C(=O)O", "C[C@H](N)C(=O)O", (True, True, True)),
        ("[cH:1]1[cH:2][nH:3][cH:4][cH:5]1", "c1ccc[nH]1", (True, True, True)),
        ("InChI=1S/C2H6O/c1-2-3/h3H,2H2,1H3", "OCC", (True, True, True)),
        ("C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O", (False, True, True)),
        ("F/C=C/F", "F/C=C\\F", (False, True, True)),
        ("[H]/N=C(/C)F", "N=C(C)F", (False, True, True)),
        ("[13CH4]", "C", (False, False, True)),
        ("O=c1cccc[nH]1", "Oc1ccccn1", (False, False, True)),
        (ETHANOL_KEY, "CCO", (False, False, True)),
        (ETHANOL_KEY[:14], "CCO", (False, False, True)),
        ("C" * 14, "C(C)" + "C" * 12, (True, True, True)),
        ("CCO", "COC", (False, False, False)),
    ],
)
def test_what_each_way_of_matching_tells_apart(one, other, same):
    assert all(matcher(name)(other) for name in NAMES)
    assert tuple(matcher(name)(one) == matcher(name)(other) for name in NAMES) == same


@pytest.mark.parametrize("name", NAMES)
def test_what_is_no_molecule_has_no_form(name, capfd):
    assert {matcher(name)(text) for text in ("", "C(", "C C O", "InChI=x", "C" * 6000)} == {None}
    assert capfd.readouterr() == ("", "")
    with pytest.raises(InputError, match="compares strings"):
        matcher(name)(3)
