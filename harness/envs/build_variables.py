"""The environment variables of a source build: which ones change the wheel, and which we set."""

import os
import re
from collections.abc import Mapping

from harness.envs.clones import Clone
from harness.envs.layout import matches

_PREFIXES = (
    *("ATEN_", "BUILD_", "CMAKE_", "CUDA", "CUDNN_", "EXECUTORCH_", "MKL", "PKG_CONFIG_"),
    *("PYTORCH_BUILD_", "TORCH_CUDA_", "TORCHAO_", "USE_"),
)
# Compilers, CMake's own modules and submodules read these, so the tree need not name them.
_NAMES = (
    *("AR", "BLAS", "CC", "CFLAGS", "CPATH", "CPLUS_INCLUDE_PATH", "CPPFLAGS", "CXX", "CXXFLAGS"),
    *("C_INCLUDE_PATH", "DEBUG", "LD", "LDFLAGS", "LIBRARY_PATH", "MACOSX_DEPLOYMENT_TARGET"),
    *("QNN_SDK_ROOT", "REL_WITH_DEB_INFO", "SDKROOT", "VULKAN_SDK"),
)
# These describe a shell, a CI job or a build's speed. A new value must not cost a new build.
_INCIDENTAL = (
    *("BUILD_ID", "BUILD_NUMBER", "BUILD_TAG", "BUILD_URL", "CI", "GITHUB_*", "RUNNER_*"),
    *("CCACHE_*", "CMAKE_BUILD_PARALLEL_LEVEL", "MAKEFLAGS", "MAX_JOBS", "SCCACHE_*", "VERBOSE"),
    *("COLUMNS", "CUDA_VISIBLE_DEVICES", "HOME", "HOSTNAME", "LANG", "LC_*", "LD_LIBRARY_PATH"),
    *("MKL_NUM_THREADS", "OLDPWD", "PATH", "PWD", "PYTHON*", "SHELL", "TEMP", "TERM", "TMP*"),
    *("USER", "UV", "UV_*", "VIRTUAL_ENV", "XDG_*", "HARNESS_*", "*_PROXY"),
)
_BUILD_FILES = (
    *("setup.py", "install_utils.py", "pyproject.toml", "tools/build_pytorch_libs.py"),
    *("tools/setup_helpers/*.py", "*CMakeLists.txt", "*.cmake", "CMakePresets.json"),
)
_QUALCOMM = "EXECUTORCH_BUILD_QNN"


def build_settings(clone: Clone, tree: str, command: str) -> dict[str, str]:
    """Give the user's environment variables that can change a wheel built from `tree`.

    They are the usual ones, and any that the tree's build files or the build's `command` name.
    """
    ids = [id_ for path, id_ in clone.ids(tree).items() if matches(path, _BUILD_FILES)]
    code = re.sub(r"(?m)^\s*#.*", "", "\n".join([command, *clone.texts(ids).values()]))
    named = {*_NAMES, *re.findall(r"\b[A-Z]\w+", code)}
    return {
        name: value
        for name, value in os.environ.items()
        if (name.startswith(_PREFIXES) or name in named) and not matches(name, _INCIDENTAL)
    }


def asks_for_qualcomm(variables: Mapping[str, str]) -> bool:
    """Say whether the user has Qualcomm's SDK, or has turned its backend on."""
    turned_on = rf"-D\s*{_QUALCOMM}(:BOOL)?=(ON|1|TRUE|YES|Y)\b"
    asked = re.search(turned_on, variables.get("CMAKE_ARGS", ""), re.IGNORECASE)
    return bool(asked or variables.get("QNN_SDK_ROOT"))


def without_qualcomm(variables: Mapping[str, str]) -> dict[str, str]:
    """Give these build variables with Qualcomm's backend off, which saves a 1.3 GB download."""
    arguments = f"{variables.get('CMAKE_ARGS', '')} -D{_QUALCOMM}=OFF".lstrip()
    return {**variables, "CMAKE_ARGS": arguments}
