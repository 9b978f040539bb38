"""A fit and a test on two CPU ranks."""

import lightning
import torch
from torch.utils.data import DataLoader

from safelog.adapters.lightning import Logger


class Regression(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        loss = (self.layer(batch) - 1).square().mean()
        self.log("train/loss", loss)
        return loss

    def test_step(self, batch):
        self.log("test/loss", (self.layer(batch) - 1).square().mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)


if __name__ == "__main__":
    lightning.seed_everything(1)
    model = Regression(lr=0.1)
    data = DataLoader(torch.randn(128, 4), batch_size=8)
    logger = Logger("runs", name="lightning")
    trainer = lightning.Trainer(
        logger=logger, accelerator="cpu", devices=2, max_epochs=2, log_every_n_steps=1
    )
    trainer.fit(model, data)
    trainer.test(model, data)
