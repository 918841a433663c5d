"""Everything that differs between the two tracked packages."""

from collections.abc import Callable
from dataclasses import dataclass, field

from packaging.version import Version


@dataclass(frozen=True)
class Layout:
    """How a repository's files become the installed package. Paths are within site-packages."""

    folders: tuple[str, ...]
    # Each maps installed folders to the repository's. The first that yields `landmark` counts.
    trees: tuple[dict[str, str], ...]
    landmark: str  # A file without which a tree is not this package.
    bound: tuple[str, ...]  # Always the wheel's, because they describe or bind its native code.
    generated: tuple[str, ...]  # The wheel's where the tree has none.
    copies: dict[str, str] = field(default_factory=dict)  # Files that the build copies in.


@dataclass(frozen=True)
class Package:
    """The facts about torch or executorch: its repository, layout, pin files and companions."""

    repo: str
    layout: Layout
    # The file in which its repository names a commit of the other package.
    commit_pin: str
    # An installer and a pin file that name a release of the other package. They win if given.
    release_pins: tuple[str, str] | None = None
    # The release that was built against each major and minor version of the other package.
    built_against: dict[tuple[int, int], str] = field(default_factory=dict)
    # Packages that are compiled against a version of this one, and their highest version for it.
    companions: Callable[[Version], dict[str, str]] = lambda version: {}
    # What a version imports without requiring it.
    undeclared: Callable[[Version], list[str]] = lambda version: []


def executorch_for(torch: Version) -> str:
    """Give the executorch release that was built against this torch, or the nearest older one."""
    wheels = TRACKED["executorch"].built_against
    earlier = (series for series in wheels if series <= (torch.major, torch.minor))
    return wheels[max(earlier, default=min(wheels))]


def wheel_advice(torch: Version, executorch: Version) -> str:
    """Say which wheel to try in place of an executorch wheel whose runtime does not load."""
    wheels, paired = TRACKED["executorch"].built_against, executorch_for(torch)
    if Version(paired).release[:2] != executorch.release[:2]:
        return f"try the wheel of executorch {paired}, the release for torch {torch.public}"
    later = [
        (series, wheel) for series, wheel in wheels.items() if Version(wheel) > Version(paired)
    ]
    (major, minor), wheel = min(later, default=max(wheels.items()))
    if later or (major, minor) != (torch.major, torch.minor):
        return f"try the wheel of executorch {wheel} on torch {major}.{minor}"
    return "try a nightly wheel of executorch, or a full build with build = true"


def _torch_companions(torch: Version) -> dict[str, str]:
    """Give the highest versions of torchaudio and torchvision that go with a torch."""
    # torchaudio shares torch's number, and torchvision's is 15 ahead (2.7.0 and 0.22.0). Both
    # stopped following at some point, and their last release then serves every later torch.
    found = {"torchaudio": torch.public}
    if torch.major == 2:
        stage = torch.public.removeprefix(torch.base_version)
        found["torchvision"] = f"0.{torch.minor + 15}.{torch.micro}{stage}"
    return found


def is_part_of_torch(package: str) -> bool:
    """Say whether a package is built with one release of torch, and so cannot move without it."""
    companion = package in ("torchaudio", "torchvision")
    return companion or package.startswith(("nvidia-", "cuda-", "triton", "pytorch-triton"))


_TORCH_FOLDERS = ("torch", "torchgen", "functorch")
# Before src/executorch mapped the tree to the package by links, setup.py took these folders.
_EXECUTORCH_FOLDERS = (
    *("backends", "codegen", "devtools", "examples", "exir", "export", "extension", "kernels"),
    *("runtime", "schema", "sdk", "util"),
)

# torch comes first, because executorch is compiled against it.
TRACKED = {
    "torch": Package(
        repo="https://github.com/pytorch/pytorch.git",
        layout=Layout(
            folders=_TORCH_FOLDERS,
            trees=({folder: folder for folder in _TORCH_FOLDERS},),
            landmark="torch/__init__.py",
            bound=("torch/version.py",),
            generated=(
                "torch/_inductor/kernel/vendored_templates/*",
                "torch/_rocm_init.py",
                "torch/testing/_internal/generated/*",
                "torchgen/packaged/*",
            ),
        ),
        commit_pin=".ci/docker/ci_commit_pins/executorch.txt",
        companions=_torch_companions,
    ),
    "executorch": Package(
        repo="https://github.com/pytorch/executorch.git",
        layout=Layout(
            folders=("executorch",),
            trees=(
                {"executorch": "src/executorch"},
                {f"executorch/{folder}": folder for folder in _EXECUTORCH_FOLDERS},
            ),
            landmark="executorch/exir/__init__.py",
            bound=(
                "executorch/version.py",
                "executorch/data/bin/*",
                # These call an extension module, whose signatures change between releases.
                "executorch/runtime/__init__.py",
                "executorch/extension/pybindings/portable_lib.py",
                "executorch/extension/training/pybindings/_training_module.py",
                "executorch/extension/llm/runner/__init__.py",
                # These load a library of kernels, and name the operators that it must have.
                "executorch/kernels/portable/__init__.py",
                "executorch/kernels/quantized/__init__.py",
                "executorch/extension/llm/custom_ops/custom_ops.py",
                "executorch/extension/llm/custom_ops/op_tile_crop_aot.py",
                "executorch/extension/llm/custom_ops/sdpa_with_kv_cache.py",
            ),
            generated=("executorch/extension/pybindings/*",),
            copies={
                "executorch/exir/_serialize/program.fbs": "schema/program.fbs",
                "executorch/exir/_serialize/scalar_type.fbs": "schema/scalar_type.fbs",
            },
        ),
        commit_pin=".ci/docker/ci_commit_pins/pytorch.txt",
        release_pins=("install_requirements.py", "torch_pin.py"),
        built_against={
            (2, 5): "0.4.0",
            (2, 6): "0.5.0",
            (2, 7): "0.6.0",
            (2, 8): "0.7.0",
            (2, 9): "1.0.1",
            (2, 10): "1.1.0",
            (2, 11): "1.2.0",
            (2, 12): "1.3.1",
            (2, 13): "1.4.1",
            (2, 14): "1.5.1",
            (2, 15): "1.6.0",
        },
        # Before 1.0 it imports pkg_resources, which setuptools has dropped.
        undeclared=lambda version: ["setuptools<81"] if version.major == 0 else [],
    ),
}
