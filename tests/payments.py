"""The payments example, as a repository in the folder `shop`."""

import shutil
import subprocess

from support import ROOT

PATCH = ["--patch", "shop/lower-fee.patch", "--scenarios", "shop/scenarios.toml"]


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder):
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "A change"]):
        git(folder, *arguments)


def make_repository(lab):
    commit(folder := shutil.copytree(ROOT / "examples" / "payments", lab.folder / "shop"))
    return folder
