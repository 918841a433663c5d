"""Print the harness's arguments, one on each line, that judge pins.toml against a git revision.

Where one pin moved to other releases or commits and nothing else changed, that is a `bump` from
the old pins.toml and pins.lock, which this puts back in the work tree. Whatever else the new
pins.lock moves in that pin is part of the bump. Any other change is a `run`.
"""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

# These come with a release of torch, and a CPU build has few of them.
PARTS_OF_TORCH = ("nvidia-", "cuda-", "triton", "pytorch-triton", "torchvision", "torchaudio")


def target(old, new):
    """Give the SOURCE that makes `bump` move `old` to `new`, or None if there is none."""
    if isinstance(old, str) and isinstance(new, str):
        return new if re.fullmatch(r"\d+(\.\d+)+", new) else None
    if isinstance(old, dict) and isinstance(new, dict) and "git" in old and "git" in new:
        plain = re.fullmatch(r"\w[\w./-]*", str(new["git"]))
        return f"git:{new['git']}" if plain and old | {"git": new["git"]} == new else None
    return None


def locked_moves(name, moves, old_lock, new_lock):
    """Give the moves that lead to pin `name` as the new lock has it, or None if none do."""
    if not (old_lock or new_lock):
        return moves
    before, after = dict(old_lock["pins"]), dict(new_lock["pins"])
    was, now = before.pop(name), after.pop(name)
    if before != after or was["python"] != now["python"]:
        return None
    packages = {
        package: version
        for package, version in now["packages"].items()
        if was["packages"].get(package, version) != version
        if package not in ("torch", "executorch") and not package.startswith(PARTS_OF_TORCH)
    }
    commits = {
        package: f"git:{commit}"
        for package, commit in now.get("commits", {}).items()
        if package in moves or was.get("commits", {}).get(package) != commit
    }
    found = moves | packages | commits
    plain = all(re.fullmatch(r"\w[\w.-]*=[\w.:!/-]+", f"{p}={v}") for p, v in found.items())
    return found if plain else None


def arguments(old, new, old_lock=None, new_lock=None):
    before, after = old.pop("pins"), new.pop("pins")
    changed = [name for name in before if before[name] != after.get(name)]
    if old != new or list(before) != list(after) or len(changed) != 1:
        return ["run"]
    was, now = before[changed[0]], after[changed[0]]
    keys = sorted(key for key in was | now if was.get(key) != now.get(key))
    moves = {key: target(was.get(key), now.get(key)) for key in keys}
    # A bump to other wheels drops as_of, so it would not test the pin as it is written.
    if moves.keys() - {"torch", "executorch"} or not all(moves.values()) or "as_of" in now:
        return ["run"]
    if not (moves := locked_moves(changed[0], moves, old_lock, new_lock)):
        return ["run"]
    return ["bump", *(f"{key}={move}" for key, move in moves.items()), f"--from={changed[0]}"]


def stored(revision, name):
    shown = subprocess.run(["git", "show", f"{revision}:./{name}"], capture_output=True)
    return None if shown.returncode else shown.stdout


def main(revision):
    pins, lock = Path("pins.toml"), Path("pins.lock")
    old_pins, old_lock = stored(revision, pins), stored(revision, lock)
    locked = lock.exists()
    try:
        contents = (
            old_pins,
            pins.read_bytes(),
            old_lock or b"",
            lock.read_bytes() if locked else b"",
        )
        texts = (content.decode("utf-8-sig") for content in contents)
        found = arguments(*map(tomllib.loads, texts))
    except (AttributeError, KeyError, OSError, TypeError, ValueError):
        found = ["run"]  # The file is new, or the harness will say what is wrong with it.
    if found[0] == "bump":
        pins.write_bytes(old_pins)
        lock.unlink(missing_ok=True)
        if old_lock:
            lock.write_bytes(old_lock)
    print("\n".join(found))


if __name__ == "__main__":
    main(sys.argv[1])
