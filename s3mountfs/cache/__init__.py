"""Bytes of an object version by range, from workers' memory, the disk, the shared cache or the store.

Each of these uses only those above it:

messages   what the server and a worker say to each other
table      the state of each chunk, and the memory budget
workers    the links, and the attempts that workers make
fetch      GETs for chunks
batches    GETs for small files, by the dozen
reads      gets a range to the kernel or to a caller
chunks     ChunkCache, which builds them, and is what look-ahead calls
blocking   the same for threads

In the server, the loop's thread owns all of this, and nothing has a lock. Other threads go through
`blocking`. In a worker, the loop's thread owns the buffers, the batches and every GET. Its disk threads only
read bytes that have arrived, and report by `Link.send_later` or `call_soon_threadsafe`. Only `DiskCache` is
thread-safe.
"""
