"""A PyTorch job that resumes from a mount, and uploads checkpoints while it trains.

Usage: trainer.py RUN_IN_MOUNT RUN_URI ENDPOINT LOCAL_FOLDER
"""

import hashlib
import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_model, save, save_model

import s3mountfs


def main(run: str, uri: str, endpoint: str, local: str) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    # Wide enough that the optimizer's state goes in two parts.
    model = torch.nn.Sequential(torch.nn.Linear(1500, 1500), torch.nn.Dropout(), torch.nn.Linear(1500, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    done = 0
    if folder := s3mountfs.latest_checkpoint(run):
        load_model(model, folder / "model.safetensors")
        optimizer.load_state_dict(torch.load(folder / "optimizer.pt"))
        torch.set_rng_state(torch.load(folder / "rng.pt"))
        done = json.loads((folder / "state.json").read_text())["step"]

    for step in range(done + 1, 7):
        batch = torch.randn(8, 1500)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(batch), batch[:, :1]).backward()
        optimizer.step()
        if step % 2 == 0:
            (folder := Path(local, f"step-{step}")).mkdir(parents=True)
            save_model(model, str(folder / "model.safetensors"))
            torch.save(optimizer.state_dict(), folder / "optimizer.pt")
            torch.save(torch.get_rng_state(), folder / "rng.pt")
            (folder / "state.json").write_text(json.dumps({"step": step}))
            s3mountfs.upload_async(folder, f"{uri}/{folder.name}", endpoint_url=endpoint)
    print(done, hashlib.sha256(save(model.state_dict())).hexdigest(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
