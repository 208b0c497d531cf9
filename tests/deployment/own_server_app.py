"""Someone else's ServerApp, on Flower's own Grid: it sends bad requests, and then a good study."""

import base64
import json
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.serverapp import ServerApp

from trefed.analyses import strategies_for
from trefed.privacy.envelope import REPLY
from trefed.protocol import Reply, from_content, to_content
from trefed.runtime.server_app import stock_host
from trefed.strategies.loop.study_strategy import StudyStrategy

app = ServerApp()


@app.main()
def main(grid, context):
    nodes, host = list(grid.get_node_ids()), stock_host()
    arrays = RecordDict({"model": ArrayRecord([np.ones(3), np.zeros(2)])})
    too_large = context.run_config["too-large"]
    requests = {
        "not MessagePack": Message(to_content(b"\xc1 nonsense"), nodes[0], "train"),
        "no record": Message(RecordDict(), nodes[0], "train"),
        "arrays": Message(arrays, nodes[0], "train"),
        "another type": Message(to_content(b""), nodes[0], "query"),
        "oversized": Message(to_content(bytes(too_large)), nodes[0], "train"),
        "too large to download": Message(to_content(bytes(9 * too_large)), nodes[0], "train"),
    }
    names = {message.object_id: name for name, message in requests.items()}
    outcome = {}
    for reply in grid.send_and_receive(list(requests.values()), timeout=200):
        refused = Reply.unpack(host.post.open(from_content(reply.content), REPLY).content).refused
        outcome[names[reply.metadata.reply_to_message_id]] = refused.code

    signed = host.admit(base64.b64decode(context.run_config["submission"]))
    study, deployment = host.study(signed), host.deployment(signed)
    strategy = StudyStrategy(
        study, strategies_for(study), signed.opening.sites, deployment=deployment
    )
    strategy.start(grid)
    outcome["point"] = strategy.results()["main"].point
    partial = Path(context.run_config["out"] + ".partial")
    partial.write_text(json.dumps(outcome))
    partial.replace(context.run_config["out"])
