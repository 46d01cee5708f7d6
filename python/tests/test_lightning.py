"""Under Lightning, every epoch has new batches, and a resumed run sees what an unbroken one does."""

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from l3codec import Loader

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "error:.*set_epoch")
QUIET = dict(logger=False, enable_progress_bar=False, enable_model_summary=False, accelerator="cpu")


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(1)), []
        self.validated = []

    def training_step(self, batch, _):
        self.seen.append((batch["key"], batch["placement"].tolist()))
        return self.weight.sum()

    def validation_step(self, batch, _):
        self.validated += batch["key"]

    test_step = predict_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def loader_of(shards):
    return Loader(shards, 6, device="cpu", shuffle=True, crop=32, random_crop=True, flip=True)


def fit(shards, checkpoint=None, resume_from=None, **options):
    trainer = lightning.Trainer(
        callbacks=checkpoint, enable_checkpointing=checkpoint is not None, **QUIET, **options
    )
    model = Recorder()
    trainer.fit(model, loader_of(shards), ckpt_path=resume_from)
    return model.seen


@pytest.mark.parametrize("batches", [2, 4], ids=["short epochs", "whole epochs"])
@pytest.mark.parametrize("every_steps", [None, 1], ids=["saved after epochs", "saved after steps"])
@pytest.mark.parametrize("bound", ["max_epochs", "max_steps"])
def test_a_run_resumes_from_each_of_its_checkpoints(shards, tmp_path, batches, every_steps, bound):
    loader = loader_of(shards)
    epochs = [[(batch["key"], batch["placement"].tolist()) for batch in loader] for _ in range(3)]
    expected = [batch for epoch in epochs for batch in epoch[:batches]]
    options = {"limit_train_batches": batches, bound: 3 if bound == "max_epochs" else 3 * batches}
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=every_steps)
    assert fit(shards, saver, **options) == expected

    for step in range(every_steps or batches, 3 * batches, every_steps or batches):
        resumed = fit(shards, resume_from=tmp_path / f"step={step}.ckpt", **options)
        if bound == "max_steps" and every_steps is None:
            # Here Lightning itself runs an epoch of one batch first, with any loader. Nothing is replayed.
            assert len(resumed) == len(expected[step:]) and resumed[0] == expected[step]
            assert all(batch not in expected[:step] and resumed.count(batch) == 1 for batch in resumed)
        else:
            assert resumed == expected[step:], f"from step {step}"


def test_a_loader_also_validates_tests_and_predicts(shards):
    model, loader = Recorder(), Loader(shards, 6, device="cpu")
    trainer = lightning.Trainer(max_epochs=2, num_sanity_val_steps=1, enable_checkpointing=False, **QUIET)
    trainer.fit(model, loader_of(shards), loader)
    for run in (trainer.validate, trainer.test, trainer.predict):
        run(model, loader)
    keys = [key for batch in loader for key in batch["key"]]
    assert model.validated == keys[:6] + 5 * keys


def test_changing_the_batch_size_within_an_epoch_gets_a_warning(shards):
    saver, resumed = (Loader(shards, size, device="cpu") for size in (4, 8))
    next(iter(saver))
    resumed.load_state_dict(saver.state_dict())
    with pytest.warns(UserWarning, match="Lightning restores"):
        resumed.sampler.set_epoch(0)
