"""Icechunk holds one Zarr array here. It has no merge, and its diff names chunks, not rows."""

import icechunk
import zarr

CHUNK_ROWS = 10_000  # A commit rewrites a chunk, and a list of all the chunks.

icechunk.set_logs_filter("error")


class Versions:
    def __init__(self, path, labels):
        self.storage = icechunk.local_filesystem_storage(path)
        self.repository = icechunk.Repository.create(self.storage)
        session = self.repository.writable_session("main")
        zarr.create_array(session.store, name="y", data=labels, chunks=(CHUNK_ROWS,))
        self.first = self.newest = session.commit("Start")

    def commit(self, label):
        session = self.repository.writable_session("main")
        zarr.open_array(session.store, path="y").append([label])
        self.previous, self.newest = self.newest, session.commit("One row")

    def open(self):
        self.opened = icechunk.Repository.open(self.storage)
        return self.length(branch="main")

    def checkout(self):
        return self.length(snapshot_id=self.first)

    def diff(self):
        diff = self.opened.diff(from_snapshot_id=self.previous, to_snapshot_id=self.newest)
        return len(diff.updated_chunks["/y"])

    def length(self, **version):
        store = self.opened.readonly_session(**version).store
        return zarr.open_array(store, path="y", mode="r").shape[0]
