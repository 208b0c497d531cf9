"""The peer: a stock Flower app, which shares no code with trefed. It has no masks and no rules."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

server, client = ServerApp(), ClientApp()


@client.query()
def do_nothing(message: Message, context: Context) -> Message:
    """Reply with nothing."""
    return Message(RecordDict(), reply_to=message)


@client.train()
def score_and_information(message: Message, context: Context) -> Message:
    """Reply with a logistic regression's derivatives. The last column is the outcome."""
    rows = np.load(Path(str(context.node_config["site"])).with_name("rows.npy"))
    x, y = rows[:, :-1], rows[:, -1]
    (beta,) = message.content["model"].to_numpy_ndarrays()
    mean = 1 / (1 + np.exp(-x @ beta))
    sums = ArrayRecord([x.T @ (y - mean), x.T @ (x * (mean * (1 - mean))[:, None])])
    return Message(RecordDict({"sums": sums}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    """Time no-op rounds, or fit by Newton's method, and write the outcome to the file `out`."""
    config, nodes = context.run_config, list(grid.get_node_ids())
    times = []
    for _ in range(int(config["rounds"])):
        began = time.perf_counter()
        grid.send_and_receive([Message(RecordDict(), node, MessageType.QUERY) for node in nodes])
        times.append(time.perf_counter() - began)
    beta = np.zeros(int(config["columns"]))
    while beta.size:
        content = RecordDict({"model": ArrayRecord([beta])})
        replies = grid.send_and_receive([Message(content, n, MessageType.TRAIN) for n in nodes])
        parts = [reply.content["sums"].to_numpy_ndarrays() for reply in replies]
        score, information = map(sum, zip(*parts, strict=True))
        step = np.linalg.solve(information, score)
        beta = beta + step
        if score @ step < 1e-8:
            break
    partial = Path(f"{config['out']}.partial")
    partial.write_text(json.dumps({"times": times, "beta": beta.tolist()}))
    partial.replace(str(config["out"]))
