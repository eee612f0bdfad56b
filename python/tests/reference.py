"""What a sandbox should hold, in plain dicts. Nothing here touches a sandbox or a disk."""

import copy
from dataclasses import dataclass, field
from posixpath import dirname
from typing import NamedTuple


class Entry(NamedTuple):
    kind: str
    mode: int
    data: str = ""
    """A file's text, or where a link points."""


@dataclass
class Stream:
    """Stands for a generator or an open file, neither of which can be pickled."""

    position: int = 0
    stale: bool = False
    """The open file is no longer the one at its path."""


@dataclass
class State:
    files: dict = field(default_factory=dict)
    sessions: dict = field(default_factory=dict)
    """The variables of each. It is None in a checkpoint of files only."""

    def copy(self):
        return copy.deepcopy(self)

    def replace_files(self, files):
        """As a merge does, or a restore that leaves the sessions running."""
        for name, variables in self.sessions.items():
            if "log" in variables and files.get(log_of(name)) != self.files.get(log_of(name)):
                variables["log"].stale = True
        self.files = dict(files)


def log_of(session):
    return f"{session}.log"


def pickled(variables):
    return {name: value for name, value in variables.items() if not isinstance(value, Stream)}


def within(path, top):
    return path == top or path.startswith(top + "/")


def is_folder(entry):
    return entry is not None and entry.kind == "dir"


def edit(files, verb, path, argument=""):
    old = files.get(path, Entry("file", 0o644))
    if verb == "write":
        files[path] = old._replace(data=argument)
    elif verb == "append":
        files[path] = old._replace(data=old.data + argument)
    elif verb == "chmod":
        files[path] = old._replace(mode=int(argument, 8))
    elif verb == "mkdir":
        files[path] = Entry("dir", 0o755)
    elif verb == "symlink":
        files[path] = Entry("symlink", 0, argument)
    elif verb == "link":  # and then a write through the new name
        files[path] = files[argument] = old._replace(data=old.data + "linked")
    else:
        for name in [name for name in files if within(name, path)]:
            entry = files.pop(name)
            if verb == "move":
                files[argument + name[len(path) :]] = entry


def changes(old, new):
    """Says of each key that differs whether it was added, removed or changed."""
    return {
        key: "added" if key not in old else "removed" if key not in new else "changed"
        for key in {*old, *new}
        if key not in old or key not in new or old[key] != new[key]
    }


def merge(base, theirs, ours):
    """Returns the files with every conflict settled for them, and whether there was one."""
    changed = changes(base, theirs)
    conflict = any(ours.get(path) not in (base.get(path), theirs.get(path)) for path in changed)
    merged = {path: entry for path, entry in ours.items() if path not in changed}
    merged.update({path: theirs[path] for path in changed if path in theirs})
    # Whatever is left needs its folders, which one side may have removed or replaced.
    for path in sorted(merged, reverse=True):
        folder = dirname(path)
        while folder and path in merged:
            if folder not in merged:
                merged[folder] = ours[folder] if is_folder(ours.get(folder)) else theirs[folder]
            elif not is_folder(merged[folder]):
                conflict = True
                if is_folder(theirs.get(folder)):
                    merged[folder] = theirs[folder]
                else:
                    merged = {p: e for p, e in merged.items() if not p.startswith(folder + "/")}
            folder = dirname(folder)
    return merged, conflict
