import pickle

import pytest

import tsf

BUILT_INS = {
    tsf.NotFoundError: (FileNotFoundError, KeyError),
    tsf.AlreadyExistsError: (FileExistsError,),
    tsf.SchemaError: (ValueError, TypeError),
    tsf.ShapeError: (ValueError,),
    tsf.ReadOnlyError: (PermissionError,),
    tsf.ConflictError: (RuntimeError,),
    tsf.CorruptionError: (OSError,),
    tsf.DecodeError: (ValueError,),
    tsf.StorageError: (OSError,),
    tsf.QueryError: (ValueError,),
    tsf.UnsupportedError: (NotImplementedError,),
}


@pytest.mark.parametrize("kind", BUILT_INS)
def test_each_kind_is_a_built_in_too_and_pickles_with_its_place(kind):
    error = pickle.loads(pickle.dumps(kind("It broke.").at(dataset="pets", tensor="x", row=0)))
    assert type(error) is kind
    assert all(isinstance(error, base) for base in (tsf.Error, *BUILT_INS[kind]))
    assert str(error) == "It broke. (dataset 'pets', tensor 'x', row 0)"
