import pytest

from tests import needs


def test_a_lack_skips_even_a_whole_module_and_fails_in_ci(monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    with pytest.raises(pytest.skip.Exception, match="package no_such_extra") as skip:
        needs.module("no_such_extra")
    assert skip.value.allow_module_level
    monkeypatch.setenv("CI", "true")
    with pytest.raises(pytest.fail.Exception, match="package no_such_extra"):
        needs.module("no_such_extra")
