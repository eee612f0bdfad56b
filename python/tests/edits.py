"""Random edits to a workspace, and the ways to make them."""

import shlex
from posixpath import dirname, join

from reference import edit, is_folder, within

NAMES = "a", "b", "c", "d é"
READ_ONLY = 0o555, 0o444

# For each verb: as Python, as a command, and as a file call if there is one.
SPELLINGS = {
    "write": ("with open({0}, 'w') as _f: _f.write({1})", "printf {1} > {0}", "write"),
    "append": ("with open({0}, 'a') as _f: _f.write({1})", "printf {1} >> {0}", "append"),
    "mkdir": ("os.mkdir({0})", "mkdir {0}", "mkdir"),
    "move": ("shutil.move({0}, {1})", "mv {0} {1}", "move"),
    "remove": (
        "(shutil.rmtree if stat.S_ISDIR(os.lstat({0}).st_mode) else os.remove)({0})",
        "rm -rf {0}",
        "remove",
    ),
    "chmod": ("os.chmod({0}, int({1}, 8))", "chmod {1} {0}", None),
    "symlink": ("os.symlink({1}, {0})", "ln -s {1} {0}", None),
    "link": (
        "os.link({0}, {1})\nwith open({1}, 'a') as _f: _f.write('linked')",
        "ln {0} {1}; printf linked >> {1}",
        None,
    ),
}


def draw(rng, files):
    """Returns a few edits, each a verb, a path and maybe an argument, and makes them in `files`."""
    edits, count = [], rng.randint(1, 4)
    for _ in range(50):  # little is possible if most is read-only
        for one in propose(rng, files) if len(edits) < count else ():
            edit(files, *one)
            edits.append(one)
    return edits


def propose(rng, files):
    folders = ["", *(p for p in sorted(files) if is_folder(files[p]) and p.count("/") < 3)]
    path, other = (join(rng.choice(folders), rng.choice(NAMES)) for _ in range(2))
    entry, text = files.get(path), f"t{rng.randrange(1000):03}"
    locked = [p for p in files if is_folder(files[p]) and files[p].mode in READ_ONLY]
    vacant = other not in files and dirname(other) not in locked and not within(other, path)

    new = [
        [("write", path, text)],
        [("mkdir", path), ("write", join(path, rng.choice(NAMES)), text)],
        rng.choice([[("mkdir", path)], [("symlink", path, rng.choice(NAMES))]]),
    ]
    choices = []
    if dirname(path) not in locked and not any(within(p, path) for p in locked):
        choices += [[("remove", path), *rng.choice(new)], [("remove", path)]] if entry else new
        choices += [[("move", path, other)]] * 2 if entry and vacant else []
    if is_folder(entry):
        choices.append([("chmod", path, rng.choice(["700", "750", "755", "555"]))])
    # An overlay parts the names of a file when one is changed, so those are only replaced.
    elif entry and entry.kind == "file" and not entry.data.endswith("linked"):
        choices.append([("chmod", path, rng.choice(["600", "644", "755", "444"]))])
        if entry.mode not in READ_ONLY and dirname(path) not in locked:
            choices += [[("write", path, text)], [("append", path, text)]]
            choices += [[("link", path, other)]] if vacant else []
    return rng.choice(choices) if choices else []


def as_python(edits):
    lines = [SPELLINGS[verb][0].format(*map(repr, words)) for verb, *words in edits]
    return "\n".join(["import os, shutil, stat", *lines, ""])


def as_command(edits):
    lines = [SPELLINGS[verb][1].format(*map(shlex.quote, words)) for verb, *words in edits]
    return "; ".join(["set -e", *lines])


def by_file_calls(sandbox, edits):
    for verb, *words in edits:
        if call := SPELLINGS[verb][2]:
            options = {"recursive": True} if verb == "remove" else {}
            getattr(sandbox.files, call)(*words, **options)
        else:
            sandbox.run(as_command([(verb, *words)]), check=True)
