"""A power cut: a folder as it would be if all that was not synced were lost."""

import os
import shutil
import stat
import threading
from pathlib import Path


class Disk:
    """Remembers each file and folder as it was when last synced. It does not really sync."""

    def __init__(self, root, monkeypatch):
        self._root, self._lock = Path(root), threading.Lock()
        self._files, self._folders = {}, {}
        self._held = []  # Open, so that no inode's number is used twice.
        for path in [self._root, *self._root.rglob("*")]:
            descriptor = os.open(path, os.O_RDONLY)
            self._sync(descriptor)
            os.close(descriptor)
        monkeypatch.setattr(os, "fsync", self._sync)

    def _sync(self, descriptor):
        path, status = f"/proc/self/fd/{descriptor}", os.fstat(descriptor)
        with self._lock:
            self._held.append(os.open(path, os.O_RDONLY))
            if stat.S_ISDIR(status.st_mode):
                with os.scandir(path) as entries:
                    self._folders[status.st_ino] = [
                        (e.name, e.inode(), e.is_dir()) for e in entries
                    ]
            else:
                self._files[status.st_ino] = Path(path).read_bytes()

    def cut(self):
        inode = self._root.stat().st_ino
        shutil.rmtree(self._root)
        self._rebuild(self._root, inode)
        for descriptor in self._held:
            os.close(descriptor)

    def _rebuild(self, folder, inode):
        folder.mkdir()
        for name, child, is_folder in self._folders.get(inode, []):
            if is_folder:
                self._rebuild(folder / name, child)
            else:
                (folder / name).write_bytes(self._files.get(child, b""))
