"""Real git repositories, which need no identity and no configuration of the user's."""

import os
import subprocess
from pathlib import Path


class Repository:
    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self.git("init", "--initial-branch=main")
        self.git("config", "maintenance.auto", "false")  # it would write to .git in the background

    def git(self, *arguments):
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@localhost", *map(str, arguments)]
        done = subprocess.run(command, cwd=self.path, env=env, stdout=subprocess.PIPE, text=True, check=True)
        return done.stdout.strip()

    def commit(self, subject, files=None):
        """Writes the files, of which scripts become executable. Returns the full hash."""
        for name, text in (files or {}).items():
            file = self.path / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
            file.chmod(0o755 if text.startswith("#!") else 0o644)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", f"--message={subject}")
        return self.git("rev-parse", "HEAD")
