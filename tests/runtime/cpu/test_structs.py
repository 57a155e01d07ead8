import pytest

from forno.runtime.cpu import native, structs

FIELDS = [name for name, value in vars(structs).items() if isinstance(value, structs.StructField)]


@pytest.mark.parametrize("name", FIELDS)
def test_a_field_that_has_moved_is_refused(name, monkeypatch):
    field = getattr(structs, name)
    monkeypatch.setattr(structs, name, field._replace(offset=field.offset - field.size))
    with pytest.raises(ImportError, match=r"needs NumPy 2 .* This is NumPy \d"):
        native._api.__wrapped__()


def test_another_version_of_numpys_interface_is_refused(monkeypatch):
    monkeypatch.setattr(structs, "NUMPY_ABI", 0x01000009)
    with pytest.raises(ImportError, match="version of NumPy's C interface"):
        native._api.__wrapped__()
