"""One bare clone per repository, in the cache. A user's own repository is only ever read."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import git

from harness import files
from harness.credentials import redact
from harness.envs.cache import Cache
from harness.envs.kill_with_parent import group_killed_with_parent
from harness.errors import MachineError, NoSuchCommitError
from harness.progress import Progress

# Under a git hook these point at the user's repository.
_INHERITED = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
)
_UNATTENDED = {
    "GIT_TERMINAL_PROMPT": "0",
    "SSH_ASKPASS": "false",
    "SSH_ASKPASS_REQUIRE": "force",
    "GIT_HTTP_LOW_SPEED_LIMIT": "1",
    "GIT_HTTP_LOW_SPEED_TIME": "600",
    "GIT_OPTIONAL_LOCKS": "0",
}


def run_git(*arguments: str | Path, stdin: bytes = b"", env: dict[str, str] | None = None) -> bytes:
    """Run git, which may never prompt, and give its output."""
    for name in _INHERITED:
        os.environ.pop(name, None)
    with tempfile.TemporaryFile() as stream:
        stream.write(stdin)
        stream.seek(0)
        status, output, said = git.Git().execute(
            ["git", *map(str, arguments)],
            istream=stream,
            env={**_UNATTENDED, **(env or {})},
            with_extended_output=True,
            with_exceptions=False,
            stdout_as_string=False,
            strip_newline_in_stdout=False,
            process_group=group_killed_with_parent(),
        )
    if status:
        raise MachineError(redact(f"git failed: {said.strip()[-2000:] or f'status {status}'}"))
    return bytes(output)


class Clone:
    """A URL is cloned without file contents, which are fetched as they are needed.

    A local repository is not copied: the clone borrows its objects, and keeps those that patches
    add to itself.
    """

    def __init__(self, location: str | Path, cache: Cache, progress: Progress) -> None:
        self.location = location
        self.name = redact(str(location))
        self._cache, self._progress = cache, progress
        self._fetched = False
        self._url = location if isinstance(location, str) else None
        self._theirs = _git_folder(location) if isinstance(location, Path) else None
        key = files.key(self._theirs or self.name)
        self.folder = cache.entry("clones", key, self._create, lambda f: (f / "HEAD").is_file())
        if self._theirs:
            with cache.lock(self.folder):
                self._borrow(self._theirs)

    def git(
        self, *arguments: str | Path, stdin: bytes = b"", env: dict[str, str] | None = None
    ) -> bytes:
        """Run git on the clone. It knows commits by hash; `commit` turns names into hashes."""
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
        """Give a revision's full hash. A name that can move is fetched first."""
        if not self._theirs:  # Our clone keeps the remote's branches under their own names.
            revision = revision.removeprefix("origin/")
        base = re.split(r"[~^@]", revision)[0]
        fixed = re.fullmatch(r"[0-9a-f]{7,40}", base) or self.find(f"refs/tags/{base}")
        if not (self._theirs or (fixed and self.find(revision))):
            self._update(revision, base)
        found = self.find(revision) or self.find(f"origin/{revision}")
        if found is None:
            remedy = "; fetch it there" if self._theirs else ""
            raise NoSuchCommitError(f"{self.name} has no commit {revision!r}{remedy}")
        return found

    def find(self, revision: str) -> str | None:
        """Like `commit`, but from what is at hand, and None for an unknown revision."""
        query = ["rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"]
        # Without these a partial clone would fetch an unknown hash.
        offline = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
        try:
            if isinstance(self.location, Path):  # Its names, its HEAD included, are its own.
                return run_git("-C", self.location, *query, env=offline).decode().strip()
            return self.git(*query, env=offline).decode().strip()
        except MachineError:
            return None

    def blobs(self, ids: Iterable[str], tree: str) -> dict[str, bytes]:
        """Read the contents of files of `tree`, by their object ids."""
        ids = sorted(set(ids))
        if ids and self._url:
            self._fetch_missing(ids, tree)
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

    def patched(self, commit: str, patches: Iterable[Path]) -> str:
        """Give the id of the tree that these patches make of a commit."""
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            self.git("read-tree", commit, env=index)
            for patch in patches:
                text = files.read_text(patch).removesuffix("\n") + "\n"
                # From an empty folder: inside a work tree git skips paths outside the current one.
                apply = ["-C", scratch, "apply", "--cached", "--ignore-whitespace", "-"]
                try:
                    self.git(*apply, stdin=text.encode(), env=index)
                except MachineError as error:
                    raise MachineError(
                        f"{patch.name} does not apply to {commit[:10]}: {error}"
                    ) from None
            return self.git("write-tree", "--missing-ok", env=index).decode().strip()

    def _create(self, folder: Path) -> None:
        self.folder = folder
        run_git("init", "--quiet", "--bare", "--template=", folder)
        self.git("config", "gc.auto", "0")  # A patched tree has no ref to protect it.
        if not self._theirs:
            self._promise()
            with self._progress.task(f"cloning {self.name}"):
                self._fetch()

    def _promise(self) -> None:
        self.git("config", "remote.origin.promisor", "true")
        self.git("config", "remote.origin.partialclonefilter", "blob:none")

    def _borrow(self, theirs: Path) -> None:
        files.write(self.folder / "objects/info/alternates", f"{theirs / 'objects'}\n")
        (self.folder / "shallow").unlink(missing_ok=True)
        if (theirs / "shallow").exists():
            shutil.copy(theirs / "shallow", self.folder)
        # What their partial clone lacks is fetched from its remote, into our clone.
        config = run_git(f"--git-dir={theirs}", "config", "--list").decode(errors="replace")
        settings = dict(line.partition("=")[::2] for line in config.splitlines())
        if settings.get("remote.origin.promisor") == "true":
            self._url = settings.get("remote.origin.url")
            self._promise()

    def _fetch(self) -> None:
        refs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", "+HEAD:refs/default"]
        self._download("--prune", "--filter=blob:none", "origin", *refs)
        self.git("update-ref", "--no-deref", "HEAD", "refs/default")
        self._fetched = True

    def _update(self, revision: str, base: str) -> None:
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
                    self._download("origin", f"{base}:refs/kept/{base}")
                elif base.startswith(("pull/", "refs/pull/")):
                    name = "refs/" + base.removeprefix("refs/")
                    self._download("origin", f"+{name}:{name}")
        except MachineError:
            if not self.find(revision):
                raise
            self._progress.say(f"{self.name} is unreachable; {revision} is as last fetched")

    def _fetch_missing(self, ids: list[str], tree: str) -> None:
        """Ask for all of them at once, as git itself does; cat-file would ask one by one."""
        listing = self.git("rev-list", "--objects", "--no-walk", "--missing=print", tree)
        lacking = {line[1:].decode() for line in listing.splitlines() if line.startswith(b"?")}
        if missing := lacking.intersection(ids):
            options = ["--no-tags", "--no-write-fetch-head", "--filter=blob:none", "--stdin"]
            self._download(*options, "origin", stdin="\n".join(missing).encode())

    def _download(self, *arguments: str, stdin: bytes = b"") -> None:
        # Negotiating would leave out contents of commits that we have. And over plain HTTP a fetch
        # that may fetch lazily starts another for the same object, without end.
        setting = ["-c", "fetch.negotiationAlgorithm=noop"] if stdin else []
        fetch = [*setting, "fetch", "--quiet", *arguments]
        self.git(*fetch, stdin=stdin, env={"GIT_NO_LAZY_FETCH": "1"})


def _git_folder(path: Path) -> Path:
    # The ceiling keeps a plain folder from passing for the repository around it.
    ceiling = {"GIT_CEILING_DIRECTORIES": str(path.resolve().parent)}
    try:
        found = run_git(
            "-C", path, "rev-parse", "--path-format=absolute", "--git-common-dir", env=ceiling
        )
    except MachineError as error:
        raise MachineError(f"{path} is not a git repository ({error})") from None
    return Path(os.fsdecode(found.removesuffix(b"\n")))
