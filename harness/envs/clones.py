"""One bare clone per repository, in the cache. A user's own repository is only ever read."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness import files
from harness.credentials import redact
from harness.envs.cache import Cache
from harness.envs.git import borrow_objects, git_folder, read_config, run_git
from harness.errors import MachineError, NoSuchCommitError
from harness.progress import Progress

# The modes that git gives to the entries of a tree.
EXECUTABLE, LINK, SUBMODULE = "100755", "120000", "160000"


class Clone:
    """The cache's bare clone of a repository, from which commits and files are read.

    A URL is cloned without file contents, which are fetched as they are needed. A local repository
    is not copied: the clone borrows its objects, and keeps those that patches add to itself.
    """

    def __init__(self, location: str | Path, cache: Cache, progress: Progress) -> None:
        self.location = location
        self.name = redact(str(location))
        self._cache, self._progress = cache, progress
        self._fetched = False
        self._url = location if isinstance(location, str) else None
        self._theirs = git_folder(location) if isinstance(location, Path) else None
        key = files.key(self._theirs or self.name)
        self.folder = cache.entry("clones", key, self._create, self._intact)
        if self._theirs:
            with cache.lock(self.folder):
                self._borrow(self._theirs)

    def git(
        self, *arguments: str | Path, stdin: bytes = b"", env: dict[str, str] | None = None
    ) -> bytes:
        """Run git on the clone and give its output. Name commits by the hashes from `commit`."""
        # The URL is given anew each time, so that no password is stored in the clone.
        slot = int(os.environ.get("GIT_CONFIG_COUNT") or 0)  # After the user's own settings.
        setting = {
            "GIT_CONFIG_COUNT": str(slot + 1),
            f"GIT_CONFIG_KEY_{slot}": "remote.origin.url",
            f"GIT_CONFIG_VALUE_{slot}": str(self._url),
        }
        remote = setting if self._url else {}
        return run_git(
            f"--git-dir={self.folder}", *arguments, stdin=stdin, env={**remote, **(env or {})}
        )

    def commit(self, revision: str) -> str:
        """Give a revision's full hash. A name is fetched first, since even a tag can move."""
        if not self._theirs:  # Our clone keeps the remote's branches under their own names.
            revision = revision.removeprefix("origin/")
        base = re.split(r"[~^@]", revision)[0]
        # A branch may have a name that looks like a hash.
        fixed = re.fullmatch(r"[0-9a-f]{7,40}", base) and (self.find(base) or "").startswith(base)
        if not (self._theirs or (fixed and self.find(revision))):
            self._update(revision, base)
        found = self.find(revision) or self.find(f"origin/{revision}")
        if found is None:
            remedy = "; fetch it there" if self._theirs else ""
            raise NoSuchCommitError(f"{self.name} has no commit {revision!r}{remedy}")
        return found

    def release(self, version: str) -> str:
        """Give the commit of a published release. Its tag is fetched only if it is unknown."""
        return self.find(f"refs/tags/v{version}") or self.commit(f"v{version}")

    def find(self, revision: str) -> str | None:
        """Give a revision's full hash without fetching anything, or None if it is unknown."""
        query = ["rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"]
        # Without these a partial clone would fetch an unknown hash.
        offline = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
        try:
            if isinstance(self.location, Path):  # Its names, its HEAD included, are its own.
                return run_git("-C", self.location, *query, env=offline).decode().strip()
            return self.git(*query, env=offline).decode().strip()
        except MachineError:
            return None

    def entries(self, tree: str) -> dict[str, tuple[str, str]]:
        """Give the mode and object id of each path in a tree, except paths that would leave it."""
        found = {}
        for line in os.fsdecode(self.git("ls-tree", "-r", "-z", tree)).split("\0")[:-1]:
            about, _, path = line.partition("\t")
            mode, _, object_id = about.split()
            if {"", "..", ".git"}.isdisjoint(path.lower().split("/")):
                found[path] = mode, object_id
        return found

    def ids(self, tree: str) -> dict[str, str]:
        """Give the object id of each path in a tree."""
        return {path: object_id for path, (_, object_id) in self.entries(tree).items()}

    def unavailable(self, tree: str) -> set[str]:
        """Fetch the files of a tree that the clone lacks, and give the ids that it still lacks."""
        if not ((missing := self._missing(tree)) and self._url):
            return missing
        with contextlib.suppress(MachineError):
            self._fetch_files(missing)
        return self._missing(tree)

    def texts(self, ids: Iterable[str]) -> dict[str, str]:
        """Read files of any commits by their ids, leaving out those that cannot be fetched."""
        if not (wanted := set(ids)):
            return {}
        # A tree of just these files lets git say which it lacks, without fetching them one by one.
        listing = "".join(f"100644 blob {object_id}\t{object_id}\n" for object_id in wanted)
        tree = self.git("mktree", "--missing", stdin=listing.encode()).decode().strip()
        contents = self.blobs(wanted - self.unavailable(tree), tree)
        return {id_: content.decode(errors="replace") for id_, content in contents.items()}

    def blobs(self, ids: Iterable[str], tree: str) -> dict[str, bytes]:
        """Read the contents of files of `tree`, by their object ids."""
        ids = sorted(set(ids))
        if ids and self._url:
            self._fetch_files(self._missing(tree).intersection(ids))
        output = self.git("cat-file", "--batch", stdin="\n".join(ids).encode()) if ids else b""
        found, position = {}, 0
        for wanted in ids:
            end = output.index(b"\n", position)
            size = output[position:end].split()[-1]
            if not size.isdigit():
                raise MachineError(f"{self.name} lacks the file with id {wanted}; fetch it there")
            position = end + 1 + int(size) + 1
            found[wanted] = output[end + 1 : position - 1]
        return found

    def patched(self, commit: str, patches: Sequence[Path]) -> str:
        """Give the id of the tree that these patches make of a commit, or the commit if none."""
        tree = commit
        for patch in patches:
            text = files.read_text(patch).removesuffix("\n") + "\n"
            try:
                tree = self.edited(tree, text.encode(), "apply", "--cached", "--ignore-whitespace")
            except MachineError as error:
                raise MachineError(
                    f"{patch.name} does not apply to {commit[:10]}: {error}"
                ) from None
        return tree

    def edited(self, tree: str, stdin: bytes, *command: str) -> str:
        """Run a git command on an index that holds `tree`, and give the id of the new tree."""
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            self.git("read-tree", tree, env=index)
            # From an empty folder: inside a work tree git skips paths outside the current one.
            self.git("-C", scratch, *command, stdin=stdin, env=index)
            return self.git("write-tree", "--missing-ok", env=index).decode().strip()

    def _create(self, folder: Path) -> None:
        self.folder = folder
        run_git("init", "--quiet", "--bare", "--template=", folder)
        self.git("config", "gc.auto", "0")  # A patched tree has no ref to protect it.
        if not self._theirs:
            self._promise()
            with self._progress.task(f"cloning {self.name}"):
                self._fetch()

    def _intact(self, folder: Path) -> bool:
        self.folder = folder
        try:
            self.git("config", "--local", "gc.auto")  # Fails if HEAD or the settings are lost.
        except MachineError:
            return False
        return bool(self._theirs or self.find("HEAD"))

    def _promise(self) -> None:
        """Mark the clone as partial, so that git may fetch missing files from its remote."""
        self.git("config", "remote.origin.promisor", "true")
        self.git("config", "remote.origin.partialclonefilter", "blob:none")

    def _borrow(self, theirs: Path) -> None:
        """Share the objects of the user's repository, and its remote if it is a partial clone."""
        borrow_objects(self.folder, theirs)
        # What their partial clone lacks is fetched from its remote, into our clone.
        settings = read_config(f"--git-dir={theirs}", "config")
        if settings.get("remote.origin.promisor") == "true":
            self._url = settings.get("remote.origin.url")
            self._promise()

    def _fetch(self) -> None:
        """Fetch every branch and tag, and keep their names in one file.

        git would make a file of each name, which fails on macOS if two differ only in case.
        """
        theirs = _refs(self.git("ls-remote", "--heads", "--tags", "--refs", "origin"))
        ours = _refs(self.git("for-each-ref", "--format=%(objectname) %(refname)"))
        wanted = [*sorted({*theirs.values()} - {*ours.values()}), b"+HEAD:refs/default"]
        options = ["--no-tags", "--filter=blob:none", "--stdin", "origin"]
        self._download(*options, stdin=b"\n".join(wanted))
        others = {
            n: id for n, id in ours.items() if not n.startswith((b"refs/heads/", b"refs/tags/"))
        }
        lines = [b"%s %s\n" % (id, name) for name, id in sorted((others | theirs).items())]
        files.write(self.folder / "packed-refs", b"".join(lines))
        for kind in ("heads", "tags"):  # A name's own file would outrank that list.
            shutil.rmtree(self.folder / "refs" / kind, ignore_errors=True)
        self.git("update-ref", "--no-deref", "HEAD", "refs/default")
        self._fetched = True

    def _update(self, revision: str, base: str) -> None:
        """Fetch whatever is needed to resolve `revision`, whose leading name or hash is `base`."""
        try:
            with self._cache.lock(self.folder):
                # Ours is the only git here, so these are what a killed one left.
                for stale in [*self.folder.glob("*.lock"), *self.folder.glob("refs/**/*.lock")]:
                    stale.unlink()
                if not self._fetched:
                    with self._progress.task(f"fetching {self.name}"):
                        self._fetch()
                # Such as a commit of a pull request, which no branch holds.
                if re.fullmatch(r"[0-9a-f]{40}", base) and not self.find(base):
                    self._download("--no-tags", "origin", f"{base}:refs/kept/{base}")
                elif base.startswith(("pull/", "refs/pull/")):
                    name = "refs/" + base.removeprefix("refs/")
                    self._download("--no-tags", "origin", f"+{name}:{name}")
        except MachineError as error:
            if not (last := self.find(revision)):
                raise
            raise MachineError(
                f"{self.name} could not be fetched, and {revision} may have moved from "
                f"{last[:10]}; to work offline, name that commit or use a pins.lock\n{error}"
            ) from None

    def _missing(self, tree: str) -> set[str]:
        """Give the ids of the files of a tree whose contents are not in the clone."""
        listing = self.git("rev-list", "--objects", "--no-walk", "--missing=print", tree)
        return {line[1:].decode() for line in listing.splitlines() if line.startswith(b"?")}

    def _fetch_files(self, ids: set[str]) -> None:
        """Fetch files' contents in one request, as git itself does. cat-file asks one by one."""
        if ids:
            options = ["--no-tags", "--no-write-fetch-head", "--filter=blob:none", "--stdin"]
            self._download(*options, "origin", stdin="\n".join(ids).encode(), negotiate=False)

    def _download(self, *arguments: str, stdin: bytes = b"", negotiate: bool = True) -> None:
        """Run `git fetch` with these arguments."""
        # Negotiating would leave out contents of commits that we have. And over plain HTTP a fetch
        # that may fetch lazily starts another for the same object, without end.
        setting = [] if negotiate else ["-c", "fetch.negotiationAlgorithm=noop"]
        fetch = [*setting, "fetch", "--quiet", *arguments]
        self.git(*fetch, stdin=stdin, env={"GIT_NO_LAZY_FETCH": "1"})


def _refs(listing: bytes) -> dict[bytes, bytes]:
    return {name: id for id, name in map(bytes.split, listing.splitlines())}
