"""A script's inline metadata gets the pin's packages from the right indexes, as uv itself says."""

from standin_index import package_files, publish

from harness.diagnose.repro.metadata import for_pin
from harness.envs.resolve import Resolution, Wanted
from harness.envs.uv import OWN_PYTHON
from harness.pins import upstream
from harness.pins.model import Release

NIGHTLY = "2.40.0.dev20260101"


def metadata(torch, packages, from_index=()):
    wanted = Wanted({"torch": torch, "executorch": Release("20.0.0")})
    packages = {"executorch": "20.0.0", "helper": "1.0", **packages}
    return for_pin(wanted, Resolution(OWN_PYTHON, packages, None, [], list(from_index)), [])


def test_a_pins_index_supplies_only_its_own_packages(usual, tmp_path):
    own = tmp_path / "own"
    publish(own, "torch", NIGHTLY, package_files("torch", NIGHTLY), ["triton==3+git"])
    publish(own, "triton", "3+git", {})
    publish(own, "helper", "9.0", {})
    packages = {"torch": NIGHTLY, "triton": "3+git"}
    found = metadata(Release(NIGHTLY, own.as_uri()), packages, ["torch", "triton"])
    assert found.caveat is None
    assert found.indexes == dict.fromkeys(["torch", "triton"], own.as_uri())
    assert "constraint-dependencies" not in found.settings  # No stray had to be held back.


def test_a_torch_backend_becomes_an_index(usual, tmp_path, monkeypatch):
    publish(usual, "cuda", "1.0", {})
    publish(usual, "torch", "11.0.0", package_files("torch", "11.0.0"), ["cuda"])
    publish(tmp_path / "cpu", "torch", "11.0.0+cpu", package_files("torch", "11.0.0+cpu"))
    monkeypatch.setattr(upstream, "_INDEXES", tmp_path.as_uri())
    monkeypatch.setenv("UV_TORCH_BACKEND", "cpu")
    found = metadata(Release("11.0.0"), {"torch": "11.0.0+cpu"})
    assert (found.caveat, found.indexes) == (None, {"torch": (tmp_path / "cpu").as_uri()})
