"""Every pair of features is trained by test_combinations.py, or is refused by name."""

import itertools

import pytest

import jaxrl
from tests.pairs.features import (
    AGENTS,
    COMBINATIONS,
    FAMILIES,
    FEATURES,
    QUICK,
    REFUSED,
    config_of,
)
from tests.pairs.signs import SIGNS
from tests.pairs.test_combinations import USES


def pairs_in(names):
    features = {FAMILIES.get(name, name) for name in names}
    return set(map(frozenset, itertools.combinations(features, 2)))


def test_each_pair_is_either_trained_or_refused():
    every = pairs_in([*FEATURES, *FAMILIES]) - pairs_in(FAMILIES)
    lines = [x.split() for x in (*QUICK, *COMBINATIONS.values())]
    trained = set().union(*map(pairs_in, lines))
    refused = set().union(*map(pairs_in, REFUSED))
    assert sorted(map(sorted, every - trained - refused)) == []
    assert sorted(map(sorted, trained & refused)) == []
    assert set().union(*lines) == {*FEATURES, *AGENTS}


def test_each_feature_is_checked_where_it_is_trained():
    assert sorted([*SIGNS, *USES]) == sorted(FEATURES)


@pytest.mark.parametrize("pair", REFUSED, ids="+".join)
def test_a_refusal_names_both_features_and_leaves_no_folder(pair, tmp_path, folder):
    with pytest.raises(jaxrl.UserError) as refusal:
        jaxrl.train(config_of(pair, tmp_path), save_dir=folder, workers=0)
    assert [word for word in REFUSED[pair] if word not in str(refusal.value)] == [], refusal.value
    assert not folder.exists()
