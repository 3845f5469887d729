"""One rank of the jobs in test_slurm.py: `job.py train|save|hang FOLDER`. It reports in FOLDER."""

import json
import os
import signal
import socket
import sys
import time
from pathlib import Path

import s3mountfs
from tests.support.processes import report_of

DATA = Path(os.environ["DATA"])


def report(folder: Path, **findings: object) -> None:
    pids = [process["pid"] for process in report_of(DATA)["processes"]]
    threads = [int(thread) for pid in pids for thread in os.listdir(f"/proc/{pid}/task")]
    findings |= {
        "node": socket.gethostname(),
        "cpus": sorted(os.sched_getaffinity(0)),
        "pids": pids,
        "mount_cpus": sorted(set.intersection(*map(os.sched_getaffinity, threads))),
    }
    draft = folder / f"{os.getpid()}.draft"
    draft.write_text(json.dumps(findings))
    draft.replace(draft.with_suffix(".json"))


def train(folder: Path) -> None:
    import torch
    from torch.utils.data import DataLoader, DistributedSampler

    from tests.real.torchrun_job import Numbers

    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    dataset = Numbers(DATA)
    sampler = s3mountfs.PrefetchSampler(DistributedSampler(dataset), dataset.files)
    epochs = []
    for epoch in range(2):
        sampler.set_epoch(epoch)
        epochs.append([])
        for batch in DataLoader(dataset, 8, sampler=sampler, num_workers=1):
            model(batch.float().unsqueeze(1)).sum().backward()
            epochs[-1] += batch.tolist()
    report(folder, epochs=epochs)
    torch.distributed.destroy_process_group()


def save(folder: Path) -> None:
    """Goes on reading for a while after SIGTERM, as a job does that finishes its step."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    report(folder)
    signal.sigwait([signal.SIGTERM])
    time.sleep(2)
    report(folder, samples=sorted(int(file.read_text()) for file in DATA.glob("*/*.txt")))


def hang(folder: Path) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with next(DATA.glob("*/*.txt")).open():
        report(folder)
        time.sleep(300)


if __name__ == "__main__":
    {"train": train, "save": save, "hang": hang}[sys.argv[1]](Path(sys.argv[2]))
