"""One node of a two-node FSDP job that resumes from a mount, and uploads its shards while it trains.

Usage: trainer.py RANK SCRATCH_FOLDER RUN_IN_MOUNT RUN_URI ENDPOINT
"""

import hashlib
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import s3mountfs


def main(rank: int, scratch: Path, run: str, uri: str, endpoint: str) -> None:
    scratch.mkdir(exist_ok=True)
    dist.init_process_group("gloo", f"file://{scratch}/rendezvous", rank=rank, world_size=2)
    torch.manual_seed(0)
    # Wide enough that each node's file goes in two requests.
    model = torch.nn.Sequential(torch.nn.Linear(1700, 1700), torch.nn.Linear(1700, 2))
    fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.AdamW(model.parameters())

    def state(step: int) -> dict:
        return dict(
            zip(("model", "optimizer", "step"), (*get_state_dict(model, optimizer), step), strict=True)
        )

    loaded = state(0)
    if folder := s3mountfs.latest_checkpoint(run):
        dcp.load(loaded, checkpoint_id=folder)
        set_state_dict(
            model, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"]
        )

    for step in range(loaded["step"] + 1, 5):
        batch = torch.randn(8, 1700, generator=torch.Generator().manual_seed(2 * step + rank))
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(batch), batch[:, :2]).backward()
        optimizer.step()
        if step % 2 == 0:
            folder = scratch / f"disk{rank}/step-{step}"
            dcp.save(state(step), checkpoint_id=folder)
            s3mountfs.upload_async(folder, f"{uri}/{folder.name}", part=(rank, 2), endpoint_url=endpoint)
    shards = b"".join(weight.to_local().detach().numpy().tobytes() for weight in model.parameters())
    print(loaded["step"], hashlib.sha256(shards).hexdigest(), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
