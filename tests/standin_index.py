"""Releases of the stand-in packages, as wheels in a package index on disk."""

import base64
import hashlib
import re
import zipfile
from pathlib import Path

SOURCE = Path(__file__).with_name("standins")

# Each release is the source with these constants changed.
RELEASES = {
    "torch": {
        "10.0.0": {},
        "10.1.0": {},
        "10.2.0": {"GUARDS_CONVERSIONS": True},
        "10.3.0": {"GUARDS_CONVERSIONS": True, "ABI": 2},
    },
    "executorch": {
        "20.0.0": {},
        "20.1.0": {"REMOVES_GUARD": True},
        "20.2.0": {"REMOVES_GUARD": True, "EMITS_MUL": False},
        "20.3.0": {"REMOVES_GUARD": True, "ADDS_RIGHT": False},
        "20.4.0": {"REMOVES_GUARD": True, "ABI": 2},
    },
}


def package_files(package, version="0", commit="0" * 40, **constants):
    """Give the text of each file, by its path in site-packages."""
    found = {
        path.relative_to(SOURCE).as_posix(): path.read_text()
        for path in (SOURCE / package).rglob("*.py")
    }
    found[f"{package}/version.py"] = (
        f"__version__ = {version!r}\ngit_version = {commit!r}\nABI = 1\n"
    )
    for name, value in constants.items():
        line = re.compile(rf"^{name} = .*", re.MULTILINE)
        found = {path: line.sub(f"{name} = {value!r}", text) for path, text in found.items()}
    return found


def repository_files(package, **constants):
    """Give the same files where the package's repository keeps them."""
    return {
        path.removeprefix("executorch/"): text
        for path, text in package_files(package, **constants).items()
        if not path.endswith("/version.py")
    }


def record_line(name, content):
    content = content if isinstance(content, bytes) else content.encode()
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(content)}\n"


def write_wheel(folder, package, version, contents, requires=(), tag="py3-none-any"):
    info = f"{package}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n"]
    contents = {
        **contents,
        f"{info}/METADATA": "".join(metadata + [f"Requires-Dist: {r}\n" for r in requires]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    contents[f"{info}/RECORD"] = "".join(
        [
            *(record_line(name, content) for name, content in contents.items()),
            f"{info}/RECORD,,\n",
        ]
    )
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{package}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in contents.items():
            wheel.writestr(name, text)
    return path


def publish(index, package, version, contents, requires=(), tag="py3-none-any"):
    wheel = write_wheel(index / package, package, version, contents, requires, tag)
    links = [f'<a href="{path.name}">{path.name}</a>' for path in wheel.parent.glob("*.whl")]
    (wheel.parent / "index.html").write_text("\n".join(links))
    return wheel


def build_index(index):
    for package, releases in RELEASES.items():
        for version, constants in releases.items():
            # As the real one does, executorch asks for one torch, which a bump has to cross.
            requires = ["torch==10.0.0", "helper"] if package == "executorch" else []
            publish(index, package, version, package_files(package, version, **constants), requires)
    publish(index, "helper", "1.0", {"helper.py": "VERSION = 1\n"})
    publish(index, "extra", "1.0", {"extra.py": "VERSION = 1\n"})
    return index
