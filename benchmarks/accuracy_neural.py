"""A network with the default settings, beside the same network trained by PyTorch alone."""

import copy
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import pairwise

import numpy as np
import polars as pl
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg
from torch import Tensor, nn

from benchmarks.cases import Case, Row
from trefed.networks.inputs import INPUT_LIMIT
from trefed.options.neural import NeuralNetworkOptions
from trefed.runtime.embedded import EmbeddedGrid

_BATCH, _RATE, _EPOCHS, _PATIENCE = 128, 1e-3, 200, 10

_Rows = tuple[Tensor, Tensor]


def rows(case: Case) -> Iterator[Row]:
    """Every model holds out a fifth of its rows, and keeps the weights that do best on them."""
    peers = _Peers(case)
    yield Row(
        "neural network",
        ours=case.score(case.fit(method="neural_network").predict(case.test)),
        # One wild row among those held out can stop it far too early, so it gets two tries.
        pooled=case.best([peers.alone(case.train, draw) for draw in range(2)]),
        best_site=case.best([peers.alone(frame) for frame in case.sites.values()]),
        flower=peers.fedavg(),
        auc_margin=0.01,
        rmse_margin=0.02,
    )


class _Peers:
    """Train with Adam, on inputs that have trefed's columns, pooled means and SDs, and limit."""

    def __init__(self, case: Case) -> None:
        self.case, self.is_number = case, case.family == "gaussian"
        self.options = NeuralNetworkOptions(formula=case.formula)
        sizes = [len(case.levels(name)) for name in case.predictors]
        self.columns = np.concatenate([np.arange(k) > 0 if k else [True] for k in sizes])
        x, y = case.matrix(case.train)[:, self.columns], case.y(case.train)
        self.x_mean, self.x_sd = x.mean(axis=0), x.std(axis=0)
        self.y_mean, self.y_sd = (y.mean(), y.std()) if self.is_number else (0.0, 1.0)
        self.loss = nn.MSELoss() if self.is_number else nn.BCEWithLogitsLoss()

    def alone(self, frame: pl.DataFrame, draw: int = 0) -> float:
        """Score a network that is trained on some rows in one place."""
        training, held_out = self._split(frame, draw)
        network = self._network()
        optimiser = torch.optim.Adam(network.parameters(), _RATE, fused=True)
        return self._best(network, lambda: self._epoch(network, optimiser, training), held_out)

    def fedavg(self) -> float:
        """Score Flower's strategy, with one local epoch a round."""
        splits = dict(enumerate(map(self._split, self.case.sites.values()), 2))
        network, local, strategy = self._network(), self._network(), FedAvg()

        def one_round() -> None:
            arrays, replies = ArrayRecord(network.state_dict()), []
            messages = strategy.configure_train(1, arrays, ConfigRecord(), grid)
            for message in sorted(messages, key=lambda sent: sent.metadata.dst_node_id):
                training = splits[message.metadata.dst_node_id][0]
                local.load_state_dict(message.content["arrays"].to_torch_state_dict())
                self._epoch(
                    local, torch.optim.Adam(local.parameters(), _RATE, fused=True), training
                )
                content = {
                    "arrays": ArrayRecord(local.state_dict()),
                    "metrics": MetricRecord({"num-examples": len(training[0])}),
                }
                replies.append(Message(RecordDict(content), reply_to=message))
            network.load_state_dict(strategy.aggregate_train(1, replies)[0].to_torch_state_dict())

        x, y = map(torch.cat, zip(*(held_out for _, held_out in splits.values()), strict=True))
        with closing(EmbeddedGrid([])) as grid:
            grid.get_node_ids = lambda: list(splits)
            return self._best(network, one_round, (x, y))

    def _network(self) -> nn.Module:
        torch.manual_seed(0)
        sizes = pairwise([len(self.x_mean), *self.options.hidden, 1])
        layers = [layer for pair in sizes for layer in (nn.Linear(*pair), nn.ReLU())]
        return nn.Sequential(*layers[:-1], nn.Flatten(0))

    def _tensors(self, frame: pl.DataFrame) -> _Rows:
        x = (self.case.matrix(frame)[:, self.columns] - self.x_mean) / self.x_sd
        y = (self.case.y(frame) - self.y_mean) / self.y_sd
        return torch.tensor(x).float().clamp(-INPUT_LIMIT, INPUT_LIMIT), torch.tensor(y).float()

    def _split(self, frame: pl.DataFrame, draw: int = 0) -> tuple[_Rows, _Rows]:
        held = np.random.default_rng(draw).random(frame.height) < self.options.holdout
        return self._tensors(frame.filter(~held)), self._tensors(frame.filter(held))

    def _epoch(self, network: nn.Module, optimiser: torch.optim.Optimizer, rows: _Rows) -> None:
        for batch in torch.randperm(len(rows[0])).split(_BATCH):
            optimiser.zero_grad()
            self.loss(network(rows[0][batch]), rows[1][batch]).backward()
            optimiser.step()

    def _best(self, network: nn.Module, train: Callable[[], None], held_out: _Rows) -> float:
        lowest, best, kept = np.inf, 0, network
        for epoch in range(_EPOCHS):
            train()
            loss = self.loss(network(held_out[0]), held_out[1]).item()
            if loss < lowest:
                lowest, best, kept = loss, epoch, copy.deepcopy(network)
            elif epoch - best == _PATIENCE:
                break
        margins = kept(self._tensors(self.case.test)[0]).detach().numpy()
        return self.case.score(self.y_mean + self.y_sd * margins)
