"""Trains through each framework with and without our hook, and saves what it saw in the folder `plain`.

Usage: frameworks_job.py ROOT, under torchrun. ROOT/NAME/N.png is a picture of shade N.
"""

import importlib
import json
import os
import random
import sys
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import DataLoader, DistributedSampler
from torch.utils.data.dataloader import _BaseDataLoaderIter

COUNT = 240
ROOT = sys.argv[-1]
seen = []


class Shades(torch.utils.data.Dataset):
    def __init__(self, folder):
        self.folder, self.ids = folder, random.Random(0).sample(range(COUNT), COUNT)

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        return shade(Image.open(f"{ROOT}/{self.folder}/{self.ids[index]}.png"))


def shade(image):
    return {"x": torch.tensor([image.getpixel((0, 0)), torch.rand(())])}


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 1)

    def forward(self, x):
        seen.extend(x.tolist())
        return {"loss": super().forward(torch.nn.functional.dropout(x)).abs().mean()}


def spawned():
    dataset = Shades("spawned")
    sampler = DistributedSampler(dataset, 2, int(os.environ["RANK"]))
    model = Model()
    for batch in DataLoader(dataset, 4, sampler=sampler, num_workers=1, multiprocessing_context="spawn"):
        model(**batch)
    return model


def accelerate():
    from accelerate import Accelerator

    model = Model()
    for batch in Accelerator(cpu=True).prepare(
        DataLoader(Shades("accelerate"), 4, shuffle=True, num_workers=1)
    ):
        model(**batch)
    return model


def resumed_trainer():
    import datasets
    import transformers

    table = datasets.Dataset.from_dict({"image": [f"{ROOT}/resumed_trainer/{n}.png" for n in range(COUNT)]})
    table = table.cast_column("image", datasets.Image())
    table.set_transform(lambda rows: {"x": [shade(image)["x"] for image in rows["image"]]})
    options = {"per_device_train_batch_size": 4, "use_cpu": True, "remove_unused_columns": False}
    options |= {"output_dir": "trainer", "disable_tqdm": True}
    for steps, resumes in ((2, None), (COUNT // 8, True)):
        options["save_steps"] = steps
        arguments = transformers.TrainingArguments(max_steps=steps, report_to=[], **options)
        transformers.Trainer(model := Model(), arguments, train_dataset=table).train(resumes)
        torch.distributed.barrier()
    return model


def lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            return self.model(**batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-4)

    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **quiet)
    trainer.fit(module := Module(), DataLoader(Shades("lightning"), 4, shuffle=True))
    return module


def histories():
    found = {}
    for train in (spawned, accelerate, resumed_trainer, lightning):
        torch.manual_seed(0)
        random.seed(0)
        weights = [each.tolist() for each in train().parameters()]
        found[train.__name__] = {"seen": seen[:], "end": [weights, torch.rand(()).item(), random.random()]}
        seen.clear()
    return found


if __name__ == "__main__":
    from s3mountfs_prefetch import channel

    importlib.import_module("lightning")  # That draws a random number.
    announce, announced = channel.announce, []
    channel.announce = lambda *call: announced.extend(call[3]) or announce(*call)
    followed = histories()
    # In the same process, since its imports take longer than all the training.
    _BaseDataLoaderIter._next_index = _BaseDataLoaderIter._next_index.__wrapped__
    os.chdir("plain")
    outcome = [followed, histories(), announced]
    assert "s3mountfs" not in sys.modules
    Path(f"{os.environ['RANK']}.json").write_text(json.dumps(outcome))
