"""Runs in a pod. Holds a file open and mapped, and prints checksums of the places that it is given."""

import mmap
import os
import sys
import zlib

descriptor = os.open(sys.argv[1], os.O_RDONLY)
mapping = mmap.mmap(descriptor, 0, prot=mmap.PROT_READ)
for line in sys.stdin:
    read, mapped, size = map(int, line.split())
    print(zlib.crc32(os.pread(descriptor, size, read) + mapping[mapped : mapped + size]), flush=True)
